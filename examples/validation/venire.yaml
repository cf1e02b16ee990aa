evals:
  evaluators:
    - id: sum-is-right
      sample_rate: 1
      max_usd_per_day: 5
      judge:
        external: allow
        method: panel
        criteria: Is the sum right?
        panel:
          members:
            - {model: gpt-6-luna, api_key_env: MOCK_KEY, endpoint_env: MOCK_URL}
            - {model: gemini-3.5-flash-lite, api_key_env: MOCK_KEY, endpoint_env: MOCK_URL}
            - {model: claude-haiku-4-5, api_key_env: MOCK_KEY, endpoint_env: MOCK_URL}
