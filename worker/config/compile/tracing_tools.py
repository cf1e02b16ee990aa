"""Checks `evals.sources` and `evals.sinks`, and lists what each sends."""

from venire.config.compile.egress import EgressAudit
from venire.config.compile.rules import check_unique
from venire.config.problems import Findings, KeyPath
from venire.config.schema.settings import Settings
from venire.config.schema.tracing_tools import SinkBlock, ToolBlock

_KEY_PAIR = ("public_key_env", "secret_key_env")


def audit_tools(settings: Settings, audit: EgressAudit, findings: Findings) -> None:
    evals = settings.evals
    for key, blocks in (("sources", evals.sources), ("sinks", evals.sinks)):
        check_unique(blocks, ("evals", key), findings)
        for index, block in enumerate(blocks):
            at = ("evals", key, index)
            _check_keys(block, at, findings)
            audit.add(settings.egress_for(block), block, at, "endpoint_env", _sends(block))
    for index, sink in enumerate(evals.sinks):
        if sink.reasons and not settings.dashboard.capture.reasons:
            message = "Reasons are sent from the store, and `dashboard.capture.reasons` is off."
            findings.error(("evals", "sinks", index, "reasons"), f"{message} Change one.")


def _sends(block: ToolBlock) -> str:
    if not isinstance(block, SinkBlock):
        return f"requests for traces ({block.kind})"
    return f"verdicts{' with reasons' * block.reasons} ({block.kind})"


def _check_keys(block: ToolBlock, at: KeyPath, findings: Findings) -> None:
    if block.kind == "langfuse":
        cure = "Name the variables of its two keys in `public_key_env` and `secret_key_env`."
        missing = [key for key in _KEY_PAIR if not block.given(key)]
        if block.api_key_env:
            findings.error((*at, "api_key_env"), f"Is not for Langfuse. {cure}")
        elif missing:
            findings.error((*at, missing[0]), f"Is required for Langfuse. {cure}")
        return
    for key in filter(block.given, _KEY_PAIR):
        findings.error((*at, key), "Is only for Langfuse. Use `api_key_env`.")
    if not block.project:
        what = "experiment" if block.kind == "mlflow" else "project"
        findings.error((*at, "project"), f"Is required. Give the {what}'s name or id.")
