evals:
  evaluators:
    - id: supported
      sample_rate: 1
      sidecar: { external: allow, endpoint_env: NLI_URL, threshold: 0.5, timeout: 5m }
