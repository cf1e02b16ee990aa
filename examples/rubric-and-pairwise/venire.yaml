evals:
  rubrics:
    - id: tone
      criteria: How considerate is the reply to the customer?
      levels:
        1: Rude, or blames the customer
        2: Correct but cold
        3: Polite
        4: Polite, and acknowledges the trouble
      threshold: 3
  evaluators:
    - id: tone
      sample_rate: 1
      max_usd_per_day: 0.5
      where: {tags: reply}
      judge:
        external: allow
        method: pointwise-rubric
        rubric: {id: tone}
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
    - id: clearer
      sample_rate: 1
      max_usd_per_day: 0.5
      where: {tags: pair}
      judge:
        external: allow
        method: pairwise
        criteria: Which response would a beginner understand better?
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
