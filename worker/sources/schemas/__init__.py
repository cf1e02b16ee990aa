"""The schemas that need more than column names. The first that takes a document has it."""

from venire.sources.schemas import alpaca, batch, jaeger, langfuse, litellm, otlp, sharegpt

SCHEMAS = (
    otlp.TRACES,
    otlp.LOGS,
    jaeger.SCHEMA,
    langfuse.TRACE,
    langfuse.OBSERVATION,
    litellm.SCHEMA,
    batch.SCHEMA,
    sharegpt.SCHEMA,
    alpaca.SCHEMA,
)
