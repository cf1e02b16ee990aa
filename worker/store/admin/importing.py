"""Merges lines into a store. What the store already has is kept, so a repeat changes nothing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeVar, cast
from uuid import uuid4

from msgspec.structs import astuple, replace

from venire.budget.ledger import Entry
from venire.outcome import Outcome
from venire.plan import Capture
from venire.store.admin.bulk_loading import Batch, can_load, load
from venire.store.admin.exporting import (
    ROWS,
    AttemptLine,
    BodyLine,
    KeyLine,
    LabelLine,
    Line,
    OpenedLine,
    OtherNameLine,
    OutcomeLine,
    PickLine,
    RunLine,
    SpendLine,
    StratumLine,
    StreamCountLine,
    VersionLine,
    VoteLine,
)
from venire.store.admin.importing_runs import ImportedRuns
from venire.store.db.counters import set_counter
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.evidence.labels import gold_revision, revision_counter
from venire.store.evidence.promotions import promoted_segments, save_attempts, stored_attempts
from venire.store.judging.capture import save_bodies
from venire.store.judging.identity import Identity
from venire.store.judging.ledger import StoredLedger, spend_by_day
from venire.store.judging.redaction_key import ensure_key, stored_key
from venire.store.judging.saving import save_outcomes
from venire.store.judging.votes import StoredVote, find_votes, save_votes
from venire.store.store import Store

L = TypeVar("L", bound=Line)

_STEP = 1024  # lines in one transaction
# A note can change while its label stays as it is.
_NEWER_NOTE = """
    UPDATE labels SET note = ?, noted_at = ?
    WHERE metric = ? AND req_id = ? AND content_hash = ? AND annotator = ? AND source = ?
        AND labelled_at = ? AND COALESCE(noted_at, 0) < ?
"""


class Import:
    def __init__(self, store: Store, capture: Capture) -> None:
        self.read: Counter[str] = Counter()
        self.added: Counter[str] = Counter()
        self.demoted = 0  # outcomes that were `measured` where they came from
        self._store = store
        self._runs = ImportedRuns()
        self._capture = capture
        self._revisions_before: dict[str, int] = {}

    def run(self, lines: Iterable[Line]) -> None:
        merges: dict[str, Callable[[Database, Any], int]] = {
            "vote": self._votes,
            "outcome": self._outcomes,
            "body": self._bodies,
            "label": self._labels,
            "opened_question": partial(_new_rows, OpenedLine),
            "other_name": partial(_new_rows, OtherNameLine),
            "unsampled": self._runs.add_unsampled,
            "pick": partial(_new_rows, PickLine),
            "attempt": _attempts,
            "version": partial(_new_rows, VersionLine),
            "stratum": partial(_counts, StratumLine),
            "stream_count": partial(_counts, StreamCountLine),
            "redaction_key": _redaction_key,
        }
        spend: list[Line] = []  # a correction must arrive with what it corrects
        for some in self._in_steps(lines):
            if some[0].kind == "spend":
                spend += some
            else:
                self._merge(merges[some[0].kind], some)
        if spend:
            self._merge(_spend, spend)
        with self._store.writing() as db:
            self._runs.replace_equal_runs(db)

    def _in_steps(self, lines: Iterable[Line]) -> Iterator[list[Line]]:
        """Lists of lines of one kind. Runs, and a new store's outcomes, are merged here instead."""
        for kind, group in groupby(lines, type):
            some = iter(group)  # what is left of it goes in steps
            if kind is RunLine:  # an export's runs refer to each other
                self._merge(self._runs.add, list(some))
            elif kind is OutcomeLine:
                self._load(cast(Iterator[OutcomeLine], some))
            yield from _chunks(some)

    def _load(self, lines: Iterator[OutcomeLine]) -> None:
        """Takes every line if the store allows the quick way, and otherwise none."""

        def batches() -> Iterator[Batch]:
            for some in _chunks(lines):
                self.read["outcome"] += len(some)
                yield self._batch(db, list(map(self._runs.identified, some)))

        with self._store.writing() as db:
            if can_load(db):
                self.added["outcome"] += load(db, batches(), reasons=self._capture.reasons)

    def _merge(self, merge: Callable[[Database, Any], int], of_kind: Sequence[Line]) -> None:
        with self._store.writing() as db:
            added = merge(db, of_kind)
        self.read[of_kind[0].kind] += len(of_kind)
        self.added[of_kind[0].kind] += added

    def _votes(self, db: Database, lines: Sequence[VoteLine]) -> int:
        by_key = {bytes.fromhex(line.key): line for line in lines}
        for key, old in find_votes(db, list(by_key)).items():
            if old.failed_at_limit is None or by_key[key].failed_at_limit is not None:
                del by_key[key]
        votes = [
            StoredVote(key, line.vote, line.failed_at_limit, line.content_hash, line.bought_at)
            for key, line in by_key.items()
        ]
        save_votes(db, votes, reasons=self._capture.reasons)
        return len(votes)

    def _outcomes(self, db: Database, lines: Sequence[OutcomeLine]) -> int:
        outcomes, identities, times = self._batch(db, self._runs.missing(db, lines))
        reasons = self._capture.reasons
        return save_outcomes(db, outcomes, identities, reasons=reasons, judged_at=times)

    def _batch(self, db: Database, rows: Sequence[tuple[OutcomeLine, Identity]]) -> Batch:
        outcomes = self._with_own_basis(db, [line.outcome for line, _ in rows])
        return Batch(outcomes, [it for _, it in rows], [line.judged_at for line, _ in rows])

    def _with_own_basis(self, db: Database, outcomes: list[Outcome]) -> list[Outcome]:
        """An outcome stays `measured` only if this store has promoted its judge."""
        versions = {(o.evaluator, o.eval_ver) for o in outcomes if o.basis == "measured"}
        promoted = {version: promoted_segments(db, *version) for version in versions}
        for place, o in enumerate(outcomes):
            if o.basis == "reported" or (o.source == "venire" and not o.votes):  # a code check
                continue
            if (o.judge_model, o.model) not in promoted[o.evaluator, o.eval_ver]:
                outcomes[place] = replace(o, basis="reported")
                self.demoted += 1
        return outcomes

    def _bodies(self, db: Database, lines: Sequence[BodyLine]) -> int:
        if not (self._capture.request or self._capture.response):
            return 0
        new = {(as_key(line.record.id), line.content_hash): line for line in lines}
        sql = "SELECT req_id, content_hash FROM bodies WHERE req_id"
        for key in db.find(sql, list({req_id for req_id, _ in new})):
            new.pop(key, None)
        save_bodies(db, [(line.record, line.content_hash) for line in new.values()], self._capture)
        for key, line in new.items():
            db.defer(
                "UPDATE bodies SET captured_at = ?, whole = whole * ?"
                " WHERE req_id = ? AND content_hash = ?",
                [line.captured_at, line.whole, *key],
            )
        return len(new)

    def _labels(self, db: Database, lines: Sequence[LabelLine]) -> int:
        """The later of two labels wins. Revisions keep their order, after the store's own."""
        lines = lines if self._capture.reasons else [line.without_note() for line in lines]
        new = _by_key(sorted(lines, key=lambda line: line.labelled_at))
        key_columns = "metric, req_id, content_hash, annotator, source"
        for metric in {key[0] for key in new}:
            sql = f"SELECT {key_columns}, labelled_at FROM labels WHERE metric = ? AND req_id"
            for row in db.find(sql, list({key[1] for key in new if key[0] == metric}), metric):
                if row[:5] in new and new[row[:5]].labelled_at <= row[5]:
                    line = new.pop(row[:5])
                    if line.noted_at:
                        db.defer(
                            _NEWER_NOTE,
                            [line.note, line.noted_at, *row[:5], line.labelled_at, line.noted_at],
                        )
        for metric in {key[0] for key in new}:
            current = gold_revision(db, metric)
            shift = self._revisions_before.setdefault(metric, current)
            shifted = [
                replace(
                    line, revision=line.revision + shift, first_revision=line.first_revision + shift
                )
                for key, line in new.items()
                if key[0] == metric
            ]
            changes = (
                "passed",
                "winner",
                "score",
                "value",
                "scale",
                "revision",
                "labelled_at",
                "note",
                "noted_at",
            )
            db.insert(_upsert(LabelLine, changes), _rows(shifted))
            latest = max(current, *(line.revision for line in shifted))
            set_counter(db, revision_counter(metric), latest)
        return len(new)


def _chunks(lines: Iterator[L]) -> Iterator[list[L]]:
    return iter(lambda: list(islice(lines, _STEP)), [])


def _redaction_key(db: Database, lines: Sequence[KeyLine]) -> int:
    is_new = stored_key(db) is None
    ensure_key(db, bytes.fromhex(lines[0].key))
    return int(is_new)


def _new_rows(kind: type[L], db: Database, lines: Sequence[L]) -> int:
    return _rows_added(db, kind, f"{_insert(kind)} ON CONFLICT DO NOTHING", lines)


def _counts(kind: type[L], db: Database, lines: Sequence[L]) -> int:
    """Of two counts of one hour the greater stands, so a second import adds nothing."""
    table, key_length = ROWS[kind]
    upsert = _upsert(kind, kind.__struct_fields__[key_length:])
    return _rows_added(db, kind, f"{upsert} WHERE excluded.n > {table}.n", lines)


def _attempts(db: Database, lines: Sequence[AttemptLine]) -> int:
    """Each version that has been tried raises the bar for the next, wherever it was tried."""
    added = 0
    for key, line in _by_key(sorted(lines, key=lambda line: line.attempt)).items():
        known = stored_attempts(db, key[0])
        if key[1:] not in known:
            taken = any(n == line.attempt and it[1] != key[2] for it, n in known.items())
            save_attempts(db, key[0], {key[1:]: max(known.values()) + 1 if taken else line.attempt})
            added += 1
    return added


def _spend(db: Database, lines: Sequence[SpendLine]) -> int:
    """Each process's totals are counted once. No day's total ever falls."""

    def totals() -> dict[tuple[str, str], int]:
        return {(s.evaluator, s.day): s.used + s.held for s in spend_by_day(db, "0", "9")}

    before = totals()
    upsert = _upsert(SpendLine, SpendLine.__struct_fields__[3:])
    later = "(excluded.calls, excluded.expires) > (ledger.calls, ledger.expires)"
    added = _rows_added(db, SpendLine, f"{upsert} WHERE {later}", lines)
    for key, total in totals().items():
        if (fall := before.get(key, 0) - total) > 0:
            StoredLedger(db, f"import-{uuid4().hex}", 0).put(Entry(*key, fall))
    return added


def _by_key(lines: Iterable[L]) -> dict[Row, L]:
    def key(line: L) -> Row:
        parts = astuple(line)[: ROWS[type(line)][1]]
        return tuple(as_key(part) if isinstance(part, str) else part for part in parts)

    return {key(line): line for line in lines}


def _rows(lines: Iterable[Line]) -> list[Row]:
    return [key + astuple(line)[len(key) :] for key, line in _by_key(lines).items()]


def _rows_added(db: Database, kind: type[L], sql: str, lines: Sequence[L]) -> int:
    count = f"SELECT COUNT(*) FROM {ROWS[kind][0]}"
    ((before,),) = db.query(count)
    db.insert(sql, _rows(lines))
    return int(db.query(count)[0][0] - before)


def _insert(kind: type[Line]) -> str:
    return f"INSERT INTO {ROWS[kind][0]} ({', '.join(kind.__struct_fields__)}) VALUES {{values}}"


def _upsert(kind: type[Line], changes: Sequence[str]) -> str:
    key = ", ".join(kind.__struct_fields__[: ROWS[kind][1]])
    updates = ", ".join(f"{column} = excluded.{column}" for column in changes)
    return f"{_insert(kind)} ON CONFLICT ({key}) DO UPDATE SET {updates}"
