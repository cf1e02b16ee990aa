tiers: [gpt-6-luna] # it writes the answers
evals:
  evaluators:
    - id: code-output-nonempty
      sample_rate: 1
    - id: judge-task-completion
      sample_rate: 1 # pacing lowers it on a day when the cap would not last
      max_usd_per_day: 2
      judge:
        external: allow
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
  outcomes:
    retention: 90d
