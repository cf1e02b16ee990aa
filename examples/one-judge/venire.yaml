tiers: [gpt-6-luna] # it wrote the answers, so a judge of its family is refused
evals:
  evaluators:
    - id: judge-task-completion
      sample_rate: 1
      max_usd_per_day: 0.5
      judge:
        external: allow
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
