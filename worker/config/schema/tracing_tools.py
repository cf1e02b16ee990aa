"""The keys of `evals.sources` and `evals.sinks`."""

from typing import Literal

from venire.config.schema.block import Gated
from venire.config.schema.values import EnvName, PositiveSeconds, Seconds, Slug, Text, duration


class ToolBlock(Gated):
    """One project in a tracing tool."""

    id: Slug
    kind: Literal["phoenix", "mlflow", "langfuse"]
    endpoint_env: EnvName
    project: Text | None = None
    api_key_env: EnvName | None = None
    public_key_env: EnvName | None = None
    secret_key_env: EnvName | None = None
    headers_env: EnvName | None = None


class SourceBlock(ToolBlock):
    """A tracing tool that the daemon polls, and that `--from` reads."""

    poll: Seconds = duration("10s")  # 0 leaves it to `--from`
    backfill: Seconds = duration("1h")
    late: PositiveSeconds = duration("24h")


class SinkBlock(ToolBlock):
    """A tracing tool that gets each verdict as a score."""

    reasons: bool = False
