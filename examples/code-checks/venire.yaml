evals:
  evaluators:
    - id: code-output-nonempty
      sample_rate: 1
    - id: is-an-order
      use: code-json-schema
      sample_rate: 1
      params:
        schema:
          type: object
          required: [item, quantity]
          properties:
            item: {type: string}
            quantity: {type: integer, minimum: 1}
