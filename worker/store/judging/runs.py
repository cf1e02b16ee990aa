"""Runs, and each evaluator's sample of one: what was read, and how far the judging has got."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import astuple

from venire.core import SetupError
from venire.outcome import KEPT
from venire.store.db.database import Database, Row
from venire.store.db.text import as_json
from venire.store.judging.rollups import shaped

POOLED = "SELECT run FROM samples WHERE evaluator = ? AND eval_ver = ? AND pooled = 1"
# An outcome of the stream, or of a run that is no trial and is neither replaced nor removed.
IS_TRAFFIC = """(run = 0 OR EXISTS (
    SELECT 1 FROM samples
    WHERE samples.run = outcomes.run AND samples.evaluator = outcomes.evaluator AND pooled = 1
))"""

Positions = list[tuple[int, int]]  # spans of an input's items: after the first, up to the second


class ReadCounts(msgspec.Struct, frozen=True):
    read: int = 0
    unreadable: int = 0
    cut_off: int = 0  # of `unreadable`: files whose rest, of unknown size, could not be read
    skipped: dict[str, int] = {}
    unreadable_lines: list[tuple[str, str]] = []  # the first few: the place, and why
    interrupted: bool = False


class InputFile(msgspec.Struct, frozen=True):
    """A file's raw rows, whatever was made of them."""

    rows: int
    digest: str
    positions: tuple[int, int]
    marks: str = ""  # those of a shorter copy begin them; kept only if rows lack an id and a time


class Sample(msgspec.Struct, kw_only=True):
    """One evaluator's part of a run. The fields are the columns of `samples`."""

    run: int
    evaluator: str
    eval_ver: str
    metric: str
    kind: str  # of its judge
    rate: float
    eligible: int = 0
    sampled: int = 0
    done: int = 0  # of `sampled`: those with an outcome
    covers: float = 0  # every row whose draw is below this has been judged
    streamed: bool = False  # judged in the order of arrival, so `covers` weighs no pooled row
    complete: bool = False  # the whole input was read, and each sampled row has an outcome
    settled: bool = False  # `covers` is final
    pooled: bool = True  # its run is no trial, and is neither removed nor replaced
    replaced_by: int | None = None
    first_seq: int = 0
    last_seq: int = 0
    skipped: dict[str, int] = {}
    counted_earlier: Positions = []  # for which another run stands
    details: dict[str, Any] = {}  # of its summary: what the outcomes do not show

    @property
    def left(self) -> int:
        return self.sampled - self.done

    @property
    def finished(self) -> bool:
        """Neither a stop nor a cap cut it short."""
        return self.complete and self.covers >= self.rate

    def counts(self, position: int) -> bool:
        """Whether pooled figures may count its row at this position."""
        return self.pooled and not is_within(position, self.counted_earlier)


class StoredRun(msgspec.Struct, kw_only=True):
    """The fields before `samples` are the columns of `runs`."""

    number: int
    id: str
    name: str | None = None
    source: str = ""
    trial: bool = False
    removed: bool = False
    started_at: float
    ended_at: float | None = None
    first_row: str = ""
    counts: ReadCounts = ReadCounts()
    files: list[InputFile] = []
    reruns: dict[int, Positions] = {}  # runs whose whole input lies here, by number
    samples: dict[str, Sample] = {}

    @property
    def state(self) -> Literal["finished", "unfinished"]:
        done = self.ended_at is not None and all(it.finished for it in self.samples.values())
        return "finished" if done else "unfinished"


def is_within(position: int, spans: Positions) -> bool:
    return any(first < position <= last for first, last in spans)


_RUN = StoredRun.__struct_fields__[:-1]
_SAMPLE = Sample.__struct_fields__
_AS_JSON = 3  # the last columns of both tables


def save_run(db: Database, run: StoredRun) -> None:
    _save(db, "runs", _RUN, "number", astuple(run)[:-1])


def save_sample(db: Database, sample: Sample) -> None:
    _save(db, "samples", _SAMPLE, "run, evaluator", astuple(sample))


def save_counts(db: Database, run: int, counts: ReadCounts) -> None:
    db.defer("UPDATE runs SET counts = ? WHERE number = ?", [as_json(counts), run])


def save_progress(db: Database, run: int, evaluator: str, columns: Mapping[str, object]) -> None:
    values = [as_json(it) if isinstance(it, dict) else it for it in columns.values()]
    changes = ", ".join(f"{name} = ?" for name in columns)
    sql = f"UPDATE samples SET {changes} WHERE run = ? AND evaluator = ?"
    db.defer(sql, [*values, run, evaluator])


def _save(db: Database, table: str, columns: tuple[str, ...], key: str, values: Row) -> None:
    plain = [int(it) if isinstance(it, bool) else it for it in values[:-_AS_JSON]]
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns)
    db.insert(
        f"INSERT INTO {table} VALUES {{values}} ON CONFLICT ({key}) DO UPDATE SET {updates}",
        [(*plain, *map(as_json, values[-_AS_JSON:]))],
    )


def _fields(columns: tuple[str, ...], row: Row) -> dict[str, object]:
    values = (*row[:-_AS_JSON], *map(msgspec.json.decode, row[-_AS_JSON:]))
    return dict(zip(columns, values, strict=True))


def samples_where(db: Database, where: str, *values: object) -> list[Sample]:
    rows = db.query(f"SELECT * FROM samples WHERE {where} ORDER BY run, evaluator", values)
    return list(map(_sample, rows))


def _sample(row: Row) -> Sample:
    return msgspec.convert(_fields(_SAMPLE, row), Sample, strict=False)


def samples_of(db: Database, runs: Iterable[int]) -> dict[tuple[int, str], Sample]:
    """By run and evaluator."""
    return samples_of_later(db, runs)()


def samples_of_later(
    db: Database, runs: Iterable[int]
) -> Callable[[], dict[tuple[int, str], Sample]]:
    rows = db.find_later("SELECT * FROM samples WHERE run", [run for run in set(runs) if run])
    return lambda: {(it.run, it.evaluator): it for it in map(_sample, sorted(rows()))}


def runs_where(db: Database, where: str, *values: object) -> list[StoredRun]:
    """Oldest first."""
    rows = db.query(f"SELECT * FROM runs WHERE {where} ORDER BY started_at, number", values)
    runs = {row[0]: msgspec.convert(_fields(_RUN, row), StoredRun, strict=False) for row in rows}
    for (number, evaluator), sample in samples_of(db, runs).items():
        runs[number].samples[evaluator] = sample
    return list(runs.values())


def list_runs(db: Database) -> list[StoredRun]:
    return runs_where(db, "removed = 0")


def load_run(db: Database, number: int) -> StoredRun:
    return runs_where(db, "number = ?", number)[0]


def find_run(db: Database, name: str) -> StoredRun:
    """The run with this id, or else the latest with this name."""
    found = runs_where(db, "removed = 0 AND id = ?", name)
    if not (found := found or runs_where(db, "removed = 0 AND name = ?", name)):
        raise SetupError(f"No run has the id or name `{name}`. `venire runs` lists them.")
    return found[-1]


def pooled_runs(db: Database, evaluator: str, eval_ver: str) -> list[StoredRun]:
    """The runs that this version's pooled figures cover."""
    return runs_where(db, f"number IN ({POOLED})", evaluator, eval_ver)


def rows_of(sample: Sample) -> str:
    """The condition that picks a sample's outcomes."""
    evaluator = sample.evaluator.replace("'", "''")
    return (
        f"seq BETWEEN {sample.first_seq} AND {sample.last_seq}"
        f" AND run = {sample.run} AND evaluator = '{evaluator}'"
    )


def sampled_rows(sample: Sample) -> str:
    """Like `rows_of`, without the earlier verdicts beyond where it reached its precision."""
    return f"{rows_of(sample)} AND draw < {sample.rate!r}"


def covered_rows(sample: Sample) -> str:
    """Like `rows_of`, for only the part that was judged without a gap."""
    return f"{rows_of(sample)} AND draw < {sample.covers!r}"


def own_inclusion(sample: Sample) -> str:
    """An outcome's chance within its own run. A run that broke off took a smaller sample."""
    covers = f"CAST({sample.covers!r} AS DOUBLE PRECISION)"
    return f"CASE WHEN draw < {covers} AND {covers} < sampled_p THEN {covers} ELSE sampled_p END"


def run_rows(sample: Sample) -> str:
    """Like `OUTCOME_ROWS`, for one run. Verdicts past a break would tilt its rate."""
    fair = f"(draw < {sample.covers!r} OR status NOT IN {KEPT})"
    return (
        f"({shaped(f'{sampled_rows(sample)} AND {fair}', own_inclusion(sample))}) AS outcome_rows"
    )
