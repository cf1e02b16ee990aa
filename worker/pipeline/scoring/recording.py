"""Keeps a run's record in the store true from before its first call to its end.

Each commit of outcomes carries the run's progress, so nothing is left to correct after a crash.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from secrets import token_hex

from msgspec.structs import replace

from venire.budget.refusals import TOO_DEAR
from venire.core import SetupError
from venire.evidence.gate import Floors
from venire.evidence.stats.stopping import Precision
from venire.outcome import Outcome
from venire.pipeline.committer import Committer, Finished
from venire.pipeline.scoring.selector import (
    REPEATED,
    EvaluatorCounts,
    Selector,
    is_first_of_its_text,
)
from venire.pipeline.scoring.spool import Decided, RunSpool
from venire.sources.raw_rows import RawRows
from venire.store import Database
from venire.store.db.counters import next_numbers
from venire.store.db.text import as_key
from venire.store.judging.identity import Identity
from venire.store.judging.reruns import (
    earlier_samples,
    find_reruns,
    note_as_part,
    replace_earlier,
)
from venire.store.judging.runs import (
    InputFile,
    Positions,
    ReadCounts,
    Sample,
    StoredRun,
    is_within,
    load_run,
    pooled_runs,
    save_counts,
    save_progress,
    save_run,
    save_sample,
)
from venire.store.judging.saving import save_outcomes
from venire.store.judging.standing import STEP, settle_step
from venire.store.judging.stream import texts_in_stream
from venire.store.reporting.run_counts import buckets_of

_LONGEST_NAME = 200
_FREE, _PAID, _UNFUNDED = 1, 2, 3


@dataclass(frozen=True, slots=True)
class RunOptions:
    name: str | None = None
    source: str = ""  # what was read, for people
    trial: bool = False  # keep it out of pooled figures, drift, alerts and feeds
    raw: RawRows | None = None  # what the reader hashes the rows into; a rerun is known by it
    listed: bool = True  # False for a trial that only buys verdicts for other runs
    precision: Precision | None = None  # stop paying once a rate is known well enough
    floors: Floors = field(default_factory=dict)  # a precision stops at a rate clear of its floor

    def __post_init__(self) -> None:
        name = self.name
        is_line = isinstance(name, str) and name.isprintable() and len(name) <= _LONGEST_NAME
        if name is not None and not (is_line and name.strip()):
            raise SetupError(f"A run's name must be one line of 1 to {_LONGEST_NAME} characters.")


class Progress:
    """How far one evaluator's rows have been judged, in draw order and without a gap."""

    def __init__(self, rate: float, places: Iterator[tuple[float, int]] | None, size: int) -> None:
        """`places` are the waiting rows' draws and positions. A stream of rows has none."""
        self.done = 0
        self.limit = rate  # nothing from this draw on is covered
        self._places = places
        self._next = next(places, None) if places else None
        self._results = bytearray(size + 1)  # by position
        self._unfunded: float | None = None  # the first that the cap refused after the last paid

    @property
    def covers(self) -> float:
        edges = self.limit, self._unfunded, self._next and self._next[0]
        return min(edge for edge in edges if edge is not None)

    def note(self, draw: float, position: int, o: Outcome) -> None:
        self.done += 1
        is_unfunded = o.cause == "budget" and TOO_DEAR not in o.flags
        if self._places is None:
            # The rows that arrived before a cap are biased. Those below every refused draw are not.
            self.limit = min(self.limit, draw) if is_unfunded else self.limit
            return
        self._results[position] = _UNFUNDED if is_unfunded else _PAID if o.cost_usd else _FREE
        while self._next and (result := self._results[self._next[1]]):
            if result == _PAID:
                self._unfunded = None
            elif result == _UNFUNDED and self._unfunded is None:
                self._unfunded = self._next[0]
            self._next = next(self._places, None)


class RunRecorder:
    def __init__(
        self, options: RunOptions, committer: Committer, selector: Selector, spool: RunSpool
    ) -> None:
        self.progress: dict[str, Progress] = {}
        self.examples: dict[str, dict[str, str]] = {}  # by evaluator, a reason for each cause
        self._committer = committer
        self._selector = selector
        self._spool = spool
        self._raw = options.raw or RawRows()
        self._counts = {counts.evaluator.id: counts for counts in selector.counts}
        self._run = StoredRun(
            number=0,
            id=token_hex(5),
            name=options.name,
            source=as_key(options.source),
            trial=options.trial,
            removed=not options.listed,
            started_at=0,
        )
        self._rerun_positions: Positions = []
        self._is_read = False  # the whole input
        self._to_pass: dict[str, list[float]] = {}  # how far unfinished earlier runs got
        self._pooled: dict[str, set[int]] = {}  # earlier runs
        self._rates: dict[str, float] = {}  # of the samples that ended early
        self._seen_texts: Counter[str] = Counter()

    @property
    def number(self) -> int:
        return self._run.number

    @property
    def is_trial(self) -> bool:
        return self._run.trial

    async def begin(self, *, streaming: bool, is_read: bool) -> None:
        """Record the run. Unless it is `streaming`, its input has been read, or never will be."""
        self._is_read = is_read
        self._run.trial |= self._raw.is_picked
        if is_read and len(self._raw.first_rows()) > 1:
            for name, waits, count in self._spool.merge_files(self._raw.copied()):
                counts = self._counts[name]
                counts.skipped[REPEATED] += count
                counts.waiting -= count * waits
                counts.judged_earlier -= count * (not waits)
        for name, counts in self._counts.items():
            places = None if streaming else self._spool.waiting_places(name)
            rate = counts.evaluator.sample_rate if streaming or is_read else 0
            self.progress[name] = Progress(rate, places, self._selector.position)
            self.examples[name] = {}
        await self._committer.persist(partial(self._begin, streaming))
        self._committer.recorder = self

    def _begin(self, streaming: bool, db: Database) -> None:
        run = self._run
        run.number, run.started_at = next_numbers(db, "runs", 1)[0], db.now
        self._save_run(db)
        for order, (name, counts) in enumerate(self._counts.items()):
            it = counts.evaluator
            earlier = pooled_runs(db, name, it.version) if counts.anonymous else []
            self._pooled[name] = {old.number for old in earlier}
            self._seen_texts[name] = texts_in_stream(db, (name, it.version), counts.first_anonymous)
            sample = Sample(
                run=run.number,
                evaluator=name,
                eval_ver=it.version,
                metric=it.metric,
                kind=it.judge.scale.kind,
                rate=it.sample_rate,
                streamed=streaming,
                settled=streaming,
                pooled=bool(it.sample_rate) and not (run.trial or run.removed),
                details={"order": order, "unit": it.unit},
            )
            save_sample(db, sample)
            save_progress(db, run.number, name, self._tally(counts, 0))
            if self._rerun_positions:
                replace_earlier(db, run.number, name, may_replace=False)
                olds = earlier_samples(db, run, sample)
                self._to_pass[name] = [old.covers for old in olds if not old.finished]

    def _save_run(self, db: Database, *, interrupted: bool = False) -> None:
        run, raw = self._run, self._raw
        run.counts = self._read_counts(interrupted)
        if self._is_read or run.ended_at:
            is_anonymous = any(counts.anonymous for counts in self._counts.values())
            marks = raw.marks() if is_anonymous else repeat("")
            run.files = [InputFile(*file, it) for file, it in zip(raw.files(), marks, strict=False)]
            run.first_row = next(iter(raw.first_rows()), "")
            run.reruns = find_reruns(
                db, run, raw.first_rows(), lambda file: raw.locate(file.rows, file.digest)
            )
            self._rerun_positions = list({span for it in run.reruns.values() for span in it})
            if note_as_part(db, run):
                self._rerun_positions = [file.positions for file in run.files]
            self._selector.ids.reruns = frozenset(run.reruns)
        save_run(db, run)

    def _read_counts(self, interrupted: bool = False) -> ReadCounts:
        it = self._selector
        lines = [(line.place, line.why) for line in it.unreadable_shown]
        skipped = dict(it.skipped)
        return ReadCounts(it.rows_read, it.unreadable, it.cut_off, skipped, lines, interrupted)

    def _tally(self, counts: EvaluatorCounts, covers: float) -> dict[str, object]:
        return {
            "eligible": self._selector.eligible(counts),
            "sampled": counts.sampled,
            "done": self.progress[counts.evaluator.id].done,
            "covers": float(covers),
            "skipped": dict(counts.skipped),
        }

    async def save_decided(self, name: str, rows: Sequence[Decided]) -> list[Outcome]:
        """Store the outcomes of rows that need no judging. `catch_up` makes them count."""
        outcomes = [self._as_stored(name, row) for row in rows]
        identities = [row.identity for row in rows]
        self.progress[name].done += len(rows)
        tally = self._tally(self._counts[name], 0)
        del tally["covers"]

        def save(db: Database) -> None:
            self.save(db, outcomes, identities)
            save_progress(db, self.number, name, tally)

        await self._committer.persist(save)
        return outcomes

    def _as_stored(self, name: str, row: Decided) -> Outcome:
        """A row that is only read again keeps its day, its cost and its basis."""
        o, it, earlier = row.outcome, row.identity, row.earlier
        if not earlier:
            return o
        is_rerun = is_within(it.position or 0, self._rerun_positions)
        if not is_rerun and earlier.run in self._pooled[name]:
            self._seen_texts[name] += is_first_of_its_text(o.req_id, it)
        if earlier.run is None:
            is_rerun |= not it.anonymous or self._selector.ids.was_scored_before_runs
        if not (is_rerun or earlier.request == it.request):
            return o
        # A later night's suite is dated anew, or only its changed answers would be.
        ts = (is_rerun and earlier.ts) or o.ts
        return replace(o, ts=ts, basis=earlier.basis or o.basis, cost_usd=earlier.cost_usd)

    def save(
        self, db: Database, outcomes: Sequence[Outcome], identities: Sequence[Identity]
    ) -> None:
        own = [replace(it, run=self.number) for it in identities]
        reasons = self._committer.capture.reasons
        save_outcomes(db, outcomes, own, reasons=reasons, ids=self._selector.ids)

    def note(self, finished: Sequence[Finished]) -> Callable[[Database], None]:
        """Count these outcomes. Call the result in the transaction that saves them."""
        for done in finished:
            place, o = done.work.ticket, done.outcome
            self.progress[o.evaluator].note(place.draw, place.position, o)
            if o.cause and o.reason:
                self.examples[o.evaluator].setdefault(o.cause, o.reason)
        return self._update({done.outcome.evaluator for done in finished})

    async def catch_up(self) -> None:
        await self._committer.persist(self._update(set(self._counts)))

    def _update(self, names: set[str]) -> Callable[[Database], None]:
        tallies = {n: self._tally(self._counts[n], self.progress[n].covers) for n in names}
        passing = []
        for name in names & self._to_pass.keys():
            ahead = [edge for edge in self._to_pass[name] if edge > self.progress[name].covers]
            passing += [name] * (ahead != self._to_pass[name])
            self._to_pass[name] = ahead
        counts = self._read_counts() if names and not self._is_read else None

        def update(db: Database) -> None:
            for name, tally in tallies.items():
                save_progress(db, self.number, name, tally)
            if counts:
                save_counts(db, self.number, counts)
            for name in passing:
                replace_earlier(db, self.number, name)

        return update

    def end_sample(self, name: str) -> None:
        """Take what has been judged as the whole sample. The other rows count as not sampled."""
        progress, counts = self.progress[name], self._counts[name]
        counts.waiting -= counts.sampled - progress.done
        self._rates[name] = progress.limit = progress.covers

    def overlap(self, name: str) -> int:
        """Texts that were judged before, with nothing to show whether as the same requests."""
        texts = self._seen_texts[name]
        return texts if not self._run.trial and self._counts[name].is_overlap(texts) else 0

    async def end(
        self, details: dict[str, dict[str, object]], *, is_read: bool, interrupted: bool
    ) -> StoredRun:
        """Replace the run that this one repeats, and move its outcomes into the rollups."""
        persist, self._is_read = self._committer.persist, is_read
        await self.catch_up()
        for write in self._selector.same_calls.writes(self.number):
            await persist(write)
        run = await persist(partial(load_run, number=self.number))
        for sample in run.samples.values():
            if sample.pooled and not sample.settled and sample.last_seq:
                for start in range(sample.first_seq, sample.last_seq + 1, STEP):
                    await persist(partial(settle_step, sample=sample, start=start))
        return await persist(partial(self._end, details, interrupted))

    def _end(
        self, details: dict[str, dict[str, object]], interrupted: bool, db: Database
    ) -> StoredRun:
        stored = load_run(db, self.number)
        self._run.ended_at, self._run.removed = db.now, stored.removed
        self._save_run(db, interrupted=interrupted)
        for name, sample in stored.samples.items():
            sample.complete, sample.settled = self._is_read and not sample.left, True
            sample.details |= details[name]
            if name in self._rates:
                sample.rate = self._rates[name]
                sample.sampled = sample.done = sum(it.n for it in buckets_of(db, sample))
            save_sample(db, sample)
            replace_earlier(db, self.number, name, settling=True)
        return load_run(db, self.number)
