"""What each saving takes off the mock's own bill, and what `--batch` costs to run.

The parts `panels` and `cascades` replay recorded judges from VENIRE_REFERENCE_DATA.
"""

import json
import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from harness import (
    VENIRE,
    chosen_parts,
    evaluator,
    measure,
    mock,
    print_header,
    print_row,
    project,
    records,
    seat,
    write_jsonl,
)

from venire.config import parse_config
from venire.mock import MockProvider
from venire.sources import read_records

NQ301 = "pointwise_nq301.jsonl"
# The seats, cheapest first, at prices of 1:1:3. Each replays one recorded judge.
PRICES = {"claude-cheap": (1, 5), "gemini-cheap": (1, 5), "gpt-4": (3, 15)}
PAIR_JUDGES = ("palm-2-text-bison", "llama-2-70b-chat", "gpt-4")
RECORDED = {
    NQ301: ("text-davinci-003", "bem", "gpt-4"),
    "pairwise_llmbar_natural.jsonl": PAIR_JUDGES,
    "pairwise_llmbar_gptinst.jsonl": PAIR_JUDGES,
    "pairwise_faireval.jsonl": PAIR_JUDGES,
}


class Run(NamedTuple):
    usd: Decimal
    verdicts: dict[str, Any]  # of the rows that were scored or abstained


def priced(model: str) -> dict[str, Any]:
    rates = dict(zip(("input_per_mtok", "output_per_mtok"), PRICES[model], strict=True))
    return {**seat(model), "price": rates}


def score(entry: dict, log: Path, provider: MockProvider, *flags: object, path: str = "") -> Run:
    with provider.serve() as url, project(entry) as folder:
        command = [*VENIRE, "score", log, "--out", "out.jsonl", "--max-unscored", 1, *flags]
        measure(command, folder, JUDGE_KEY="benchmark-key", JUDGE_URL=url + path)
        outcomes = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
        kept = [o for o in outcomes if o["status"] in ("scored", "abstained")]
        return Run(provider.bill.usd, {o["req_id"]: (o["pass"], o["winner"]) for o in kept})


def data(name: str) -> Path:
    return Path(os.environ["VENIRE_REFERENCE_DATA"], name).resolve()


def panel(name: str, **more: Any) -> dict[str, Any]:
    method = "reference" if name == NQ301 else "pairwise"
    members = [priced(model) for model in PRICES]
    return evaluator(method="panel", panel={"method": method, "members": members, **more})


def replayer(name: str) -> Callable[..., Run]:
    """Scores the file with a mock that answers as its recorded judges did."""
    config = {"evals": {"evaluators": [panel(name)]}}
    judge = parse_config(config, base_dir=Path(), environ={}).plan.evaluators[0].judge
    rows = map(json.loads, data(name).read_text("utf-8").splitlines())
    asked = {
        ask.call.text: (row, slot.order)
        for row, record in zip(rows, read_records([data(name)]), strict=True)
        for slot, ask in judge.asks(record).items()
    }
    judges = dict(zip(PRICES, RECORDED[name], strict=True))

    def answer(request: Any) -> object:
        row, order = asked[request.text]
        if order is None:
            verdict = row["recorded_verdict"][judges[request.model]]
            return "I cannot tell." if verdict is None else verdict == "pass"
        winner = row["recorded"][judges[request.model]][order]["winner"]
        return "Neither." if winner is None else "AB"[order.index(winner)]

    def run(entry: dict, *flags: object) -> Run:
        return score(entry, data(name), MockProvider(answer, prices=PRICES, record=False), *flags)

    return run


def panel_runs(name: str) -> dict[str, Run]:
    run, stopping = replayer(name), panel(name, early_stop=True)
    return {
        "full": run(panel(name)),
        "batch": run(panel(name), "--batch"),
        "early stop": run(stopping),
        "both": run(stopping, "--batch"),
    }


def panels() -> None:
    print_header("data", "full panel", "batch", "early stop", "both", "verdicts that differ")
    for name in RECORDED:
        full, *others = panel_runs(name).values()
        differ = sum(
            run.verdicts.get(row) != v for run in others for row, v in full.verdicts.items()
        )
        shares = (f"{run.usd / full.usd:.1%}" for run in others)
        print_row(name, f"${full.usd:.2f}", *shares, f"{differ} of {len(full.verdicts):,}")


def cascade_figures() -> dict[str, tuple[Decimal, float]]:
    """Each judge's bill, and its kappa against the people's labels."""
    from sklearn.metrics import cohen_kappa_score

    def stage(name: str, model: str, **more: Any) -> dict[str, Any]:
        judge = {"external": "allow", "method": "reference", **priced(model)}
        return {"id": name, "judge": judge, **more}

    def cascade(*stages: dict[str, Any]) -> dict[str, Any]:
        entry = evaluator() | {"cascade": {"stages": list(stages)}}
        del entry["judge"]
        return entry

    exact = {"id": "exact", "use": "code-exact-match", "settles": "pass"}
    cheap, dear = stage("cheap", "gemini-cheap", settles="pass"), stage("dear", "gpt-4")
    entries = {
        "gpt-4 alone": evaluator(**dear["judge"]),
        "BEM alone": evaluator(**cheap["judge"]),
        "exact match, then gpt-4": cascade(exact, dear),
        "BEM's passes, then gpt-4": cascade(cheap, dear),
        "exact match, BEM's passes, then gpt-4": cascade(exact, cheap, dear),
    }
    rows = map(json.loads, data(NQ301).read_text("utf-8").splitlines())
    labels = {row["id"]: row["label"] == "pass" for row in rows}
    run, figures = replayer(NQ301), {}
    for name, entry in entries.items():
        usd, verdicts = run(entry)
        pairs = [(labels[row], passed) for row, (passed, _) in verdicts.items()]
        figures[name] = usd, cohen_kappa_score(*zip(*pairs, strict=True))
    return figures


def cascades() -> None:
    print_header("judge", "bill", "of the dearest's", "kappa")
    figures = cascade_figures()
    for name, (usd, kappa) in figures.items():
        print_row(name, f"${usd:.2f}", f"{usd / figures['gpt-4 alone'][0]:.0%}", f"{kappa:.3f}")


def caching() -> None:
    print_header("model", "criteria, words", "bill", "of the same tokens uncached")
    for model, path in (("claude-sonnet-5", ""), ("gpt-6-luna", "/openai/v1")):
        for words in (20, 2000):
            provider = MockProvider(record=False)
            with project() as folder:
                log = write_jsonl(folder / "log.jsonl", records(200))
                entry = evaluator(**seat(model), criteria="kind " * words)
                usd, _ = score(entry, log, provider, path=path)
            plain = Decimal(provider.bill.tokens["input"] + 5 * provider.bill.tokens["output"])
            print_row(model, f"{words:,}", f"${usd:.3f}", f"{usd * 10**6 / plain:.0%}")


def in_flight() -> None:
    print_header("cap", "most calls in flight")
    for cap in (1, 5):
        provider = MockProvider(latency=0.5, record=False)
        entry = evaluator(**seat("claude-haiku-4-5")) | {"max_usd_per_day": cap}
        with project() as folder:
            log = write_jsonl(folder / "log.jsonl", records(100 * cap))
            score(entry, log, provider, "--concurrency", 256)
        print_row(f"${cap}", provider.peak_in_flight)


def growth() -> None:
    print_header("rows", "CPU s", "peak MB")
    for rows in (20_000, 100_000):
        with mock() as provider, project(evaluator(**seat("claude-haiku-4-5"))) as folder:
            log = write_jsonl(folder / "log.jsonl", records(rows))
            cost = measure([*VENIRE, "score", log, "--batch"], folder, **provider.environment)
            assert provider.stats()["billed_calls"] == rows
        print_row(f"{rows:,}", f"{cost.cpu:.1f}", f"{cost.megabytes:.0f}")


if __name__ == "__main__":
    for part in chosen_parts(__doc__, panels, cascades, caching, in_flight, growth):
        if part in (panels, cascades) and "VENIRE_REFERENCE_DATA" not in os.environ:
            print(f"\nSet VENIRE_REFERENCE_DATA to measure {part.__name__}.")
        else:
            part()
