"""Scores two files for a comparison."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from venire.cli.running import score_items
from venire.evidence.reports.comparison import Comparer, Comparison, choose_pairing
from venire.judges import Record
from venire.pipeline import Options
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.sources import Item, read_records


def read_both(a: str, b: str, mapping: Mapping[str, str]) -> tuple[Comparer, Iterator[Item]]:
    """Each file is read twice: for its keys, and to be scored."""
    (keys_a, items_a), (keys_b, items_b) = _twice(a, mapping), _twice(b, mapping)
    comparer = Comparer(choose_pairing(_records(keys_a), _records(keys_b)))
    return comparer, comparer.items(items_a, items_b)


def run_comparison(
    plan: Plan, options: Options, comparer: Comparer, items: Iterable[Item], max_drop: float | None
) -> tuple[Comparison, Summary]:
    summary = score_items(plan, options, items, comparer.take, run=RunOptions(trial=True))
    versions = {it.id: it.version for it in plan.evaluators if it.sample_rate}
    spent = sum(result.spent_usd for result in summary.evaluators.values())
    return comparer.comparison(versions, max_drop, spent), summary


def _twice(name: str, mapping: Mapping[str, str]) -> tuple[Iterable[Item], Iterable[Item]]:
    if name != "-" and (Path(name).is_file() or Path(name).is_dir()):
        return read_records([name], mapping), read_records([name], mapping)
    piped = list(read_records([name], mapping))
    return piped, piped


def _records(items: Iterable[Item]) -> Iterator[Record]:
    return (item for item in items if isinstance(item, Record))
