"""The comparison of two runs, with the rows that got worse side by side."""

from typing import Any, NamedTuple

from venire.evidence.gate import UNRELIABLE
from venire.evidence.reports.compared_runs import compare_stored, regressed_rows
from venire.evidence.reports.comparison import Comparison
from venire.judges import Record
from venire.judges.sections import conversation
from venire.outcome import Outcome
from venire.plan import Plan
from venire.service.dashboard.failures import rows_of
from venire.service.dashboard.runs import Paging, judges_first
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.store import Database
from venire.store.evidence.copies import outcomes_by_seq
from venire.store.judging.runs import StoredRun, find_run

PAIRS_ON_A_PAGE = 20


class Compared(NamedTuple):
    a: StoredRun
    b: StoredRun
    names: list[str]  # the evaluators that judged both at one version
    changed: list[str]  # and those that did not
    name: str
    comparison: Comparison | None
    worse: list[tuple[int, int]]  # the `seq` of A's passing row and of B's failing one


class WorsePair(NamedTuple):
    outcomes: tuple[Outcome, Outcome]
    records: tuple[Record | None, Record | None]

    @property
    def shares_prompt(self) -> bool:
        """Whether the two are calls that differ only in their answers."""
        a, b = self.records
        return bool(a and b and not (a.steps or b.steps) and conversation(a) == conversation(b))


def compared(db: Database, plan: Plan, first: str, second: str, name: str) -> Compared:
    a, b = find_run(db, first), find_run(db, second)
    old, new = ({n: it.eval_ver for n, it in run.samples.items() if it.rate} for run in (a, b))
    names = judges_first(plan, [it for it in old if old[it] == new.get(it)])
    changed = [it for it in old if it in new and it not in names]
    if not names:
        return Compared(a, b, names, changed, "", None, [])
    comparison = compare_stored(db, a, b, names=names)
    found = comparison.evaluators
    if name not in names:
        name = min(names, key=lambda it: found[it].conclusion != "worse")
    pairs = regressed_rows(db, a, b, name, comparison.paired_on) if found[name].worse else []
    return Compared(a, b, names, changed, name, comparison, [(x.seq, y.seq) for x, y in pairs])


def side_by_side(db: Database, log: LogIndex | None, it: Compared, start: int) -> dict[str, Any]:
    shown = it.worse[start : start + PAIRS_ON_A_PAGE]
    stored = outcomes_by_seq(db, [seq for pair in shown for seq in pair])
    texts = texts_of(db, log, list({each.req_id for each in stored.values()}))
    pairs = [(stored[a], stored[b]) for a, b in shown if a in stored and b in stored]
    findings = it.comparison.gate().findings if it.comparison else []
    moved = it.comparison.evaluators[it.name].moved if it.comparison else []
    return it._asdict() | {
        "doubts": [
            f for f in findings if f.status == UNRELIABLE and f.evaluator in (None, it.name)
        ],
        "moved": [(each, rows_of(each, {"evaluator": it.name, "run": it.b.id})) for each in moved],
        "pairs": [WorsePair((a, b), (texts.get(_key(a)), texts.get(_key(b)))) for a, b in pairs],
        "paging": Paging(start, PAIRS_ON_A_PAGE, len(it.worse)),
    }


def _key(it: Outcome) -> tuple[str, str]:
    return it.req_id, it.content_hash
