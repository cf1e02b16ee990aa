evals:
  evaluators:
    - id: factually-right
      sample_rate: 1
      max_usd_per_day: 1
      judge:
        external: allow
        method: panel
        criteria: Is every factual claim in the response true?
        panel:
          early_stop: true
          members:
            - {model: claude-haiku-4-5, api_key_env: ANTHROPIC_API_KEY}
            - {model: gpt-6-luna, api_key_env: OPENAI_API_KEY}
            - {model: gemini-3.5-flash-lite, api_key_env: GEMINI_API_KEY}
