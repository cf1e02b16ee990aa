evals:
  redact: true # the summary quotes the answers that fail
  evaluators:
    - id: code-output-nonempty
      sample_rate: 1
    - id: judge-task-completion
      sample_rate: 1
      max_usd_per_day: 2
      judge:
        external: allow
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
