listen: ":8080" # the gateway's
tiers: [grok-4, { model: prod-alias, family: qwen, weight: 2 }]
store: { external: allow, url_env: DATABASE_URL }
egress:
  hosts: [api.anthropic.com, api.openai.com, api.mistral.ai, 127.0.0.1]
dashboard:
  enabled: true
  state_dir: state
  theme: dark # the gateway's
  capture: { request: true, response: true, reasons: false, ttl: 1h30m }
evals:
  max_usd_per_day: 10
  rubrics:
    - id: tone
      criteria: How warm is the answer?
      levels: { 1: Cold, 2: Neutral, 3: Warm }
      threshold: 2
      needs: [prompt]
  evaluators:
    - id: code-output-nonempty
      sample_rate: 1
    - id: judge-task-completion
      sample_rate: 0.1
      max_usd_per_day: 2
      metric: completion
      where: { model: "grok-*", tags: [prod], name: chat, step: any }
      judge:
        external: allow
        model: claude-haiku-4-5
        api_key_env: ANTHROPIC_API_KEY
        self_consistency_k: 3
        truncation: { max_chars: 20000 }
        max_output_tokens: 700
        timeout: 90s
        options: { metadata: { user_id: evals } }
        rpm: 50
        tpm: 40000
    - id: tone
      sample_rate: 0.5
      max_usd_per_day: 0
      judge:
        external: allow
        method: panel
        rubric: { id: tone }
        same_family: allow
        panel:
          method: pointwise-rubric
          rule: majority
          early_stop: true
          members:
            - { model: mistral-large-4, api_key_env: MISTRAL_API_KEY }
            - { model: gpt-6-luna, api_key_env: OPENAI_API_KEY }
            - sidecar_endpoint_env: SEAT_URL
    - id: entailed
      sample_rate: 1
      sidecar: { external: allow, endpoint_env: NLI_URL, threshold: 0.7 }
    - id: better
      sample_rate: 1
      sidecar_judge: { external: allow, endpoint_env: PAIRS_URL, method: pairwise }
    - id: correct
      sample_rate: 1
      max_usd_per_day: 1
      cascade:
        stages:
          - { id: digits, use: code-regex, params: { pattern: "[0-9]" }, settles: fail }
          - id: local
            min_margin: 0.6
            judge:
              external: allow
              method: reference
              model: smollm2
              provider: openai-compatible
              auth: none
              endpoint_env: LOCAL_URL
              context_tokens: 4096
              self_consistency_k: 5
              price: { input_per_mtok: 0, output_per_mtok: 0 }
          - id: dear
            judge:
              external: allow
              method: reference
              model: claude-haiku-4-5
              api_key_env: ANTHROPIC_API_KEY
  outcomes: { api_enabled: true, otel_ingest: true, retention: 90d }
  annotation_queue: { enabled: true }
  validation:
    min_kappa: 0.6
    require_iaa: true
    gold_sources: [outcomes, feedback]
    selective_risk: 0.1
    min_labels: 80
    min_labels_per_class: 20
    max_flip_rate: 0.2
    auto_validate: { enabled: true, interval: 0s, new_labels_threshold: 10 }
  calibration:
    quality: { enabled: true, confidence: 0.9, min_n: 60, refit_interval: 7d }
  drift:
    detectors: [robust-seasonal-v1, { id: psi-window-v1 }]
  pacing: { enabled: true, min_rate: 0.01 }
  backlog: { max_requests: 5000 }
  alerts:
    external: allow
    endpoint_env: SLACK_WEBHOOK_URL
    format: slack
    pass_rate: [{ evaluator: tone, below: 0.8, window: 6h, min_n: 100 }]
    cap_used_up: true
    evaluator_stopped: true
    quiet_after: 2h
  otel_export:
    external: allow
    endpoint_env: COLLECTOR_URL
    headers_env: COLLECTOR_HEADERS
    reasons: false
