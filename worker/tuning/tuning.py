"""`tune`: choose a judge on the development labels, and test that one on the test labels."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal

import msgspec

from venire.budget import to_usd
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import GoldRow, GoldSet, gold_set, one_per_label, open_development
from venire.evidence.stats.estimates import Interval
from venire.evidence.validation.against import VersionComparison, compare_versions
from venire.evidence.validation.assessment import assess
from venire.evidence.validation.measures import Classes
from venire.judges import Record
from venire.pipeline.redacting import RedactionStep
from venire.sources import Unreadable
from venire.store import Store
from venire.store.db.text import as_key
from venire.store.evidence.labels import stored_labels
from venire.store.evidence.promotions import save_attempts
from venire.store.judging.identity import hash_prompt
from venire.tuning import prompts
from venire.tuning.candidates import Candidate, Candidates
from venire.tuning.cascades import Steps, cascade_keys, describe
from venire.tuning.results import Result, choose, frontier
from venire.tuning.search import Search, method_of, reason_variants
from venire.tuning.trials import Trials, key_of

MIN_LABELS = 30  # of each half
MIN_OF_RARER_CLASS = 5
_SHOWN = 8  # front runners
_VARIED = 3  # models whose prompts a dry run varies


class FrontRunner(msgspec.Struct, frozen=True):
    """Its figures on the development labels, where it was chosen, so they flatter it."""

    name: str
    kappa: float
    accuracy: float
    usd_per_1000: float
    role: Literal["current", "winner", "check", "other"]


class Tested(msgspec.Struct, frozen=True):
    """A judge's figures on the test labels."""

    eval_ver: str
    n: int
    kappa: float | None
    kappa_interval: Interval | None
    usd_per_1000: float | None
    validation: str  # the status that `validate` would give it
    reasons: list[str]
    attempt: int


class Tuned(msgspec.Struct, frozen=True, kw_only=True):
    evaluator: str
    status: Literal["tuned", "kept", "too_few_labels"]
    development_labels: int
    test_labels: int
    needed: str | None = None  # where the labels are too few
    spent_usd: float
    tried: int = 0
    dropped: dict[str, int] = {}  # each candidate, after so many rows
    failed: dict[str, str] = {}
    front_runners: list[FrontRunner] = []
    winner: str | None = None
    current_on_test: Tested | None = None
    winner_on_test: Tested | None = None
    against: VersionComparison | None = None


class Outlook(msgspec.Struct, frozen=True, kw_only=True):
    """A dry run's forecast, if no candidate is dropped early."""

    evaluator: str
    labelled_rows: int
    candidates: int
    calls: int
    likely_usd: float


@dataclass(frozen=True)
class Tuner:
    candidates: Candidates
    given: Sequence[Candidate]
    trials: Trials
    store: Store
    skipped: Collection[str]

    def labelled(self, items: Iterable[object], notify: Callable[[str], None]) -> list[Record]:
        """The log's rows that a label may be about. The gold set decides which labels count."""
        evaluator = self.candidates.current.evaluator
        with self.store.reading() as db:
            labels = stored_labels(db, evaluator.metric)
        texts = {it.content_hash for it in labels}
        ids = {it.req_id for it in labels}
        unbound = {it.req_id for it in labels if not it.content_hash}
        found, unreadable = {}, 0
        for it in items:
            unreadable += isinstance(it, Unreadable)
            if not isinstance(it, Record) or it.unit != evaluator.unit or evaluator.where.skips(it):
                continue
            names = {
                as_key(name) for name in (it.id, it.response_id, it.span_id, it.trace_id) if name
            }
            if names & unbound or (names & ids and it.content_hash() in texts):
                found[key_of(it)] = it
        if unreadable:
            notify(f"{unreadable:,} rows cannot be read. `venire score --dry-run` says why.")
        return list(found.values())

    def tune(
        self,
        records: Sequence[Record],
        notify: Callable[[str], None],
        *,
        best: bool,
    ) -> tuple[Tuned, Candidate | None]:
        """The result, and the judge to write. That is None if the labels are too few."""
        current, by_key = self.candidates.current, {key_of(it): it for it in records}
        if len(records) >= 2 * MIN_LABELS:
            self.trials.judge_as_version(current, records)
        gold = self._gold()
        classes = Classes(
            JudgeVersion.of(current.evaluator), [it for it in gold.rows if it.development]
        )
        usable = [it for it in one_per_label(gold.rows) if key_of(it.outcome) in by_key]
        development = [it for it in usable if it.development and classes.fits(it)]
        development = sorted(self._not_examples(development, by_key), key=_order)
        test_labels = sum(not it.development for it in usable)
        needed = _shortfall(len(records), development, test_labels)
        found = Tuned(
            evaluator=current.name,
            status="too_few_labels",
            development_labels=len(development),
            test_labels=test_labels,
            needed=needed,
            spent_usd=to_usd(self.trials.spent),
        )
        if needed:
            return found, None
        with self.store.writing() as db:
            open_development(db, current.evaluator.metric, gold)
        rows = [
            prompts.Row(by_key[key_of(it.outcome)], it, prompts.note_on(it)) for it in development
        ]
        redact = RedactionStep([current.evaluator], self.store)
        search = Search(self.candidates, self.trials, rows, classes, redact, self.skipped, notify)
        options = search.run(self.given)
        # A check alone would be `measured` with no validation, however poor it is at this metric.
        judges = [it for it in options[1:] if not it[0][-1].candidate.is_check]
        chosen = choose(judges, options[0][1], best=best)
        winner = self._compile(chosen, search) if chosen else current
        found = msgspec.structs.replace(
            found,
            status="kept",
            tried=len(options) - 1 + len(search.dropped),
            dropped={it.name: rows for it, rows in search.dropped.items()},
            failed={it.name: why for it, why in self.trials.failures.items()},
            front_runners=_front_runners(options, judges, chosen),
        )
        if chosen:
            notify(f"Testing the winner on {test_labels} test labels.")
            self.trials.judge_as_version(winner, records)
            found = self._test(winner, found)
        return msgspec.structs.replace(found, spent_usd=to_usd(self.trials.spent)), winner

    def _not_examples(
        self, rows: Iterable[GoldRow], records: Mapping[tuple[str, str], Record]
    ) -> Iterator[GoldRow]:
        """The gold set leaves out the current judge's examples, but not a given candidate's."""
        given = [JudgeVersion.of(it.evaluator) for it in self.given]
        for row in rows:
            prompt_hash = hash_prompt(records[key_of(row.outcome)])
            if not any(it.was_shown(row.outcome, prompt_hash) for it in given):
                yield row

    def _gold(self) -> GoldSet:
        judge = JudgeVersion.of(self.candidates.current.evaluator)
        with self.store.reading() as db:
            return gold_set(db, judge, self.candidates.config.settings.evals.validation)

    def _compile(self, steps: Steps, search: Search) -> Candidate:
        if len(steps) == 1:
            return steps[0].candidate
        keys = cascade_keys(steps, search.labels.side_names)
        return self.candidates.compile(describe(steps), keys, self.candidates.current.account)

    def _test(self, winner: Candidate, found: Tuned) -> Tuned:
        settings = self.candidates.config.settings.evals.validation
        old, new = (JudgeVersion.of(it.evaluator) for it in (self.candidates.current, winner))
        with self.store.writing() as db:  # it counts as a version, validated or not
            save_attempts(db, new.metric, assess(db, new, settings).attempts)
        with self.store.reading() as db:
            was, now = (assess(db, it, settings) for it in (old, new))
        against, results = compare_versions(now.gold, old, was.gold), (was.result, now.result)
        before, after = (
            Tested(
                *(it.eval_ver, it.n, it.kappa, it.kappa_interval),
                it.costs[0].usd_per_1000 if it.costs else None,
                *(it.status, it.reasons, it.attempt),
            )
            for it in results
        )
        return msgspec.structs.replace(
            found,
            status="tuned",
            winner=winner.name,
            current_on_test=before,
            winner_on_test=after,
            against=against,
        )

    def forecast(self, records: Sequence[Record]) -> Outlook:
        """Which models are varied is not known yet, so the first few stand in for them."""
        candidates, current = self.candidates, self.candidates.current
        is_development = {key_of(it.outcome): it.development for it in self._gold().rows}
        halves: dict[bool, list[Record]] = {True: [], False: []}
        for number, record in enumerate(records):
            halves[is_development.get(key_of(record), number % 2 == 0)].append(record)
        whole = [current, *self.given]
        entrants = [*whole, *(part for it in whole for part in candidates.parts(it))]
        for base in [it for it in entrants if it.single_model][:_VARIED]:
            varied = [] if "reasons" in self.skipped else reason_variants(candidates, base)
            method = method_of(base)
            shown = halves[True][: prompts.EXAMPLES * ("examples" not in self.skipped)]
            label = method.scale.options[0].value
            examples = [prompts.example_keys(it, label, None, method) for it in shown]
            for it in [base, *varied[:1]] if examples else ():
                varied += candidates.variant(it, "examples", examples=examples)
            if "criteria" not in self.skipped:
                criteria = f"{method.terms.get('criteria')}{' word' * 50}"
                varied += candidates.variant(base, "new criteria", criteria=criteria)
            entrants += varied
        entrants = list({it.evaluator.version: it for it in reversed(entrants)}.values())[::-1]
        on_test = self.trials.forecast(entrants, halves[False])
        dearest = sorted(on_test[1:], key=lambda it: it.likely_usd)[-1:]
        parts = [*self.trials.forecast(entrants, halves[True]), on_test[0], *dearest]
        return Outlook(
            evaluator=current.name,
            labelled_rows=len(records),
            candidates=len(entrants) - 1,
            calls=sum(it.calls for it in parts),
            likely_usd=round(sum(it.likely_usd for it in parts), 9),
        )


def _order(row: GoldRow) -> bytes:
    """Shuffled, and the same on every run, so that a rerun asks for the votes that are stored."""
    return blake2b(ascii(key_of(row.outcome)).encode(), person=b"venire.tune").digest()


def _shortfall(labelled: int, development: Sequence[GoldRow], test: int) -> str | None:
    if labelled < 2 * MIN_LABELS:
        return f"it takes {2 * MIN_LABELS} labelled rows in the log, and there are {labelled}"
    if min(len(development), test) < MIN_LABELS:
        return (
            f"it takes {MIN_LABELS} development and {MIN_LABELS} test labels on rows that the "
            f"current judge has judged, and there are {len(development)} and {test}"
        )
    sides = [it.label if isinstance(it.label, str) else it.passed for it in development]
    rarer = len(sides) - max(map(sides.count, set(sides)))
    if rarer < MIN_OF_RARER_CLASS:
        return (
            f"it takes {MIN_OF_RARER_CLASS} development labels of the rarer class, "
            f"and there are {rarer}"
        )
    return None


def _front_runners(
    options: Sequence[tuple[Steps, Result]],
    judges: Sequence[tuple[Steps, Result]],
    chosen: Steps | None,
) -> list[FrontRunner]:
    """`options` begin with the current judge."""
    front = frontier(judges)
    if len(front) > _SHOWN:
        front = [front[n * (len(front) - 1) // (_SHOWN - 1)] for n in range(_SHOWN)]
    checks = [it for it in options if it[0][-1].candidate.is_check]
    best_check = sorted(checks, key=lambda it: it[1].kappa)[-1:]
    shown = dict([*best_check, *front, options[0], *(it for it in judges if it[0] is chosen)])

    def row(steps: Steps, it: Result) -> FrontRunner:
        figures = describe(steps), it.kappa, it.accuracy, round(1000 * it.cost, 6)
        if steps[-1].candidate.is_check:
            return FrontRunner(*figures, "check")
        if steps == options[0][0]:
            return FrontRunner(*figures, "current")
        return FrontRunner(*figures, "winner" if steps == chosen else "other")

    return sorted((row(*it) for it in shown.items()), key=lambda it: it.usd_per_1000)
