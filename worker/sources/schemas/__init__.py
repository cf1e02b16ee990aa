"""The schemas that need more than column names. The first that takes a document has it."""

from venire.sources.schemas import (
    alpaca,
    batch,
    bedrock,
    deepeval,
    inspect_ai,
    jaeger,
    langfuse,
    langsmith,
    litellm,
    mlflow,
    otlp,
    phoenix,
    promptfoo,
    sharegpt,
    vertex,
)

SCHEMAS = (
    otlp.TRACES,
    otlp.LOGS,
    jaeger.SCHEMA,
    mlflow.SCHEMA,
    langfuse.TRACE,
    langfuse.OBSERVATION,
    langsmith.SCHEMA,
    phoenix.SCHEMA,
    litellm.SCHEMA,
    bedrock.SCHEMA,
    vertex.SCHEMA,
    promptfoo.SCHEMA,
    inspect_ai.SCHEMA,
    deepeval.SCHEMA,
    batch.SCHEMA,
    sharegpt.SCHEMA,
    alpaca.SCHEMA,
)
