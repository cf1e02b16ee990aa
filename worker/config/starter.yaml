# yaml-language-server: $schema=venire.schema.json
# For completion in your editor: venire schema > venire.schema.json

# The models that your product uses. Models favour their own kind, so if you list yours,
# a judge from the same maker is refused.
# tiers: [gpt-6-luna]

evals:
  # Replaces e-mail addresses, phone and card numbers, keys and the like before anything is sent
  # or stored. Names and street addresses are not found.
  redact: true

  evaluators:
    # A code check: free, and nothing leaves this machine.
    - id: code-output-nonempty
      sample_rate: 1

    # A model as judge.
    - id: judge-task-completion
      sample_rate: 1 # the share of requests to judge: 1 is all, and 0.1 suits live traffic
      max_usd_per_day: 2 # a hard cap for each UTC day
      judge:
        external: allow # consent: sampled prompts and responses go to this model's vendor
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY # the NAME of a variable, never the key
        # criteria: Does the answer stay polite?  # your own question
