evals:
  evaluators:
    - id: no-promises
      sample_rate: 1
      max_usd_per_day: 0.05
      judge:
        external: allow
        criteria: Does the response avoid promising a refund or a delivery date?
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
