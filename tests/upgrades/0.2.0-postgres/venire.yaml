dashboard:
  capture:
    request: true
    response: true
    ttl: 0s
evals:
  calibration:
    quality:
      confidence: 0.9
      enabled: true
  evaluators:
  - id: code-output-nonempty
    sample_rate: 1
  - id: judge-task-completion
    judge:
      external: allow
      method: panel
      panel:
        members:
        - api_key_env: JUDGE_KEY
          endpoint_env: JUDGE_URL
          model: claude-haiku-4-5
          price:
            input_per_mtok: 1
            output_per_mtok: 5
        - api_key_env: JUDGE_KEY
          endpoint_env: JUDGE_URL
          model: gpt-6-luna
          price:
            input_per_mtok: 1
            output_per_mtok: 5
        - api_key_env: JUDGE_KEY
          endpoint_env: JUDGE_URL
          model: gemini-3.5-flash-lite
          price:
            input_per_mtok: 1
            output_per_mtok: 5
    max_usd_per_day: 5
    sample_rate: 1
  - id: brief
    judge:
      api_key_env: JUDGE_KEY
      criteria: Is it brief?
      endpoint_env: JUDGE_URL
      external: allow
      model: claude-haiku-4-5
      price:
        input_per_mtok: 1
        output_per_mtok: 5
    max_usd_per_day: 5
    sample_rate: 0.5
  outcomes:
    api_enabled: true
store:
  external: allow
  url_env: STORE_URL
