"""Describes a configuration, and how its seats answered."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from venire.budget import format_usd, to_usd
from venire.cli.output import print_table, say
from venire.config import Config

if TYPE_CHECKING:
    from venire.pipeline.probe import SeatProbe


def print_probes(probes: "list[SeatProbe]") -> None:
    say()
    if not probes:
        say("No model to call: there is no judge or sidecar with a sample rate above 0.")
        return
    rows = (
        (p.evaluator, p.model, "ok" if p.ok else "FAILED", format_usd(p.cost_usd), p.detail)
        for p in probes
    )
    print_table(("evaluator", "model", "live", "cost", "detail"), rows)


def print_tool_probes(probes: list[dict[str, Any]]) -> None:
    say()
    rows = ((p["path"], p["id"], "ok" if p["ok"] else "FAILED", p["detail"]) for p in probes)
    print_table(("tracing tool", "id", "live", "detail"), rows)


def describe(config: Config) -> dict[str, Any]:
    plan = config.plan
    return {
        "ok": True,
        "evaluators": [
            {
                "id": evaluator.id,
                "metric": evaluator.metric,
                "eval_ver": evaluator.version,
                "sample_rate": evaluator.sample_rate,
                "max_usd_per_day": None if evaluator.cap is None else to_usd(evaluator.cap),
                "models": [seat.model for seat in evaluator.judge.seats],
            }
            for evaluator in plan.evaluators
        ],
        "max_usd_per_day": config.settings.evals.max_usd_per_day,
        "auto_validate": config.settings.evals.validation.auto_validate.enabled,
        "store": str(plan.store) if isinstance(plan.store, Path) else "PostgreSQL",
        "redact": config.settings.evals.redact and config.settings.evals.redact.rules.names,
        "egress": config.egress_paths,
        "warnings": [*config.warnings, *config.unset_variables],
    }


def print_description(name: str, result: dict[str, Any]) -> None:
    def cap(usd: float | None) -> str:
        return "-" if usd is None else format_usd(usd)

    say(f"{name} is valid. Results are kept in {result['store']}\n")
    if result["evaluators"]:
        rows = (
            (
                row["id"],
                row["eval_ver"],
                f"{100 * row['sample_rate']:g}%",
                cap(row["max_usd_per_day"]),
                ", ".join(row["models"]) or "code check",
            )
            for row in result["evaluators"]
        )
        print_table(("evaluator", "version", "sampled", "daily cap", "judged by"), rows)
    else:
        say("Evals are not configured: `evals.evaluators` is empty, so nothing will be scored.")
    if result["max_usd_per_day"] is not None:
        say(f"Daily cap over all evaluators: {cap(result['max_usd_per_day'])}")
    if result["redact"]:
        say(f"\nReplaced before anything is sent or stored: {', '.join(result['redact'])}.")
        say("Names and street addresses are not found.")
    judges = sum(bool(row["models"]) for row in result["evaluators"])
    if judges and not result["auto_validate"]:
        say("\nA judge is checked against people's labels when you run `venire validate`.")
        say("The daemon will not do that by itself, since `auto_validate` is off.")
    say()
    if result["egress"]:
        paths = ((p.evaluator or p.path, p.model or "-", p.to, p.sends) for p in result["egress"])
        print_table(("data leaves for", "model", "to", "what is sent"), paths)
    else:
        say("Nothing leaves this process.")
