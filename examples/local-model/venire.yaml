evals:
  evaluators:
    - id: matches-reference
      sample_rate: 1
      max_usd_per_day: 0 # only free calls are made
      judge:
        external: allow # loopback counts as egress too
        method: reference
        model: qwen3:8b
        endpoint_env: LOCAL_URL
        auth: none # or `api_key_env`, if the server has a key
        price: {input_per_mtok: 0, output_per_mtok: 0}
        timeout: 5m
