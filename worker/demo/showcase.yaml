# What `demo --view` adds to venire.yaml.
dashboard:
  capture: {request: true, response: true}
evals:
  evaluators:
    - id: demo-checklist
      sample_rate: 1
      max_usd_per_day: 2
      judge:
        <<: &seat {external: allow, model: claude-haiku-4-5, api_key_env: DEMO_KEY}
        method: checklist
        criteria:
          on-topic: It answers the question that was asked.
          accurate: Each fact agrees with the shop's policy and the order.
          polite: It is courteous, and does not blame the customer.
    - id: demo-topic
      sample_rate: 1
      max_usd_per_day: 2
      judge:
        <<: *seat
        method: classify
        criteria: What is the customer asking about?
        categories:
          delivery: Where an order is, or when it comes.
          returns: Sending something back, or exchanging it.
          billing: Charges and invoices.
          care: How to clean or repair a product.
    - id: demo-agent
      use: judge-goal-reached
      sample_rate: 1
      max_usd_per_day: 2
      judge: *seat
    - id: demo-session
      use: judge-goal-reached
      unit: session
      sample_rate: 1
      max_usd_per_day: 2
      judge: *seat
