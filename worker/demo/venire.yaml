evals:
  evaluators:
    - id: demo-nonempty
      use: code-output-nonempty
      sample_rate: 1
    - id: demo-panel
      use: judge-task-completion
      sample_rate: 1
      max_usd_per_day: 1
      judge:
        external: allow
        method: panel
        panel:
          members:
            - {model: claude-haiku-4-5, api_key_env: DEMO_KEY}
            - {model: gpt-6-luna, api_key_env: DEMO_KEY}
            - {model: gemini-3.5-flash-lite, api_key_env: DEMO_KEY}
