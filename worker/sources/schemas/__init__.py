"""The shapes that need more than column names. The first that takes a document has it."""

from venire.sources.schemas import alpaca, batch, jaeger, langfuse, litellm, otlp, sharegpt

SHAPES = (
    otlp.TRACES,
    otlp.LOGS,
    jaeger.SHAPE,
    langfuse.TRACE,
    langfuse.OBSERVATION,
    litellm.SHAPE,
    batch.SHAPE,
    sharegpt.SHAPE,
    alpaca.SHAPE,
)
