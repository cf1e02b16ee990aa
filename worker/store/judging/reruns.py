"""A run of the same input replaces the earlier run. Removing it brings that one back.

A run of a part of the input, such as a shorter copy, stands for that part once it has finished.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial

from venire.store.db.database import Database
from venire.store.judging.labelled import move_labels
from venire.store.judging.paced import recount_paced
from venire.store.judging.runs import (
    POOLED,
    InputFile,
    Positions,
    Sample,
    StoredRun,
    is_within,
    load_run,
    rows_of,
    runs_where,
    samples_of,
    samples_where,
    save_run,
    save_sample,
)
from venire.store.judging.standing import STANDING, hide, review

_REPLACED_KEPT = 50  # earlier runs to remember, in case those that replaced them are removed
_EARLIER = f"""trial = 0 AND removed = 0 AND number != ? AND first_row = ? AND (
    EXISTS (SELECT 1 FROM samples WHERE run = number AND pooled = 1) OR number IN (
        SELECT number FROM runs WHERE first_row = ? ORDER BY number DESC LIMIT {_REPLACED_KEPT}
    )
)"""
_LABELLED = """AND EXISTS (
    SELECT 1 FROM labels WHERE labels.metric = outcomes.metric AND labels.req_id = outcomes.req_id
)"""


def find_reruns(
    db: Database,
    run: StoredRun,
    first_rows: Iterable[str],
    locate: Callable[[InputFile], tuple[int, int] | None],
) -> dict[int, Positions]:
    """The runs each of whose files equals or begins one of this run's, and where they lie."""
    found = {}
    for first_row in () if run.trial else set(first_rows):
        for earlier in runs_where(db, _EARLIER, run.number, first_row, first_row):
            spans = [span for span in map(locate, earlier.files) if span]
            if spans and len(spans) == len(earlier.files):
                found[earlier.number] = spans
    return found


def note_as_part(db: Database, run: StoredRun) -> bool:
    """Tell the earlier runs that hold all of this run's files, and more, where those lie."""
    if run.trial or not (run.files and all(file.marks for file in run.files)):
        return False
    is_part = False
    where = "trial = 0 AND removed = 0 AND number < ? AND files LIKE ?"
    for whole in runs_where(db, where, run.number, f'%"{run.files[0].marks}%'):
        spans = [span for file in run.files if (span := _within(file, whole.files))]
        if len(spans) == len(run.files) and whole.number not in run.reruns:
            whole.reruns[run.number], is_part = spans, True
            save_run(db, whole)
    return is_part


def _within(part: InputFile, files: Sequence[InputFile]) -> tuple[int, int] | None:
    for file in files:
        first, last = file.positions
        if file.digest == part.digest:
            return first, last
        if file.rows > part.rows and file.marks.startswith(part.marks):
            # The copy may end in half a line, which is an item but no row.
            items = (
                part.rows if last - first == file.rows else part.positions[1] - part.positions[0]
            )
            return first, min(last, first + items)
    return None


def _wholes(db: Database, run: StoredRun, sample: Sample) -> list[StoredRun]:
    """The earlier runs of this version, of whose input this run's is a part."""
    if not any(file.marks for file in run.files):
        return []
    where = f"number < ? AND reruns LIKE ? AND number IN ({POOLED})"
    return runs_where(
        db, where, run.number, f'%"{run.number}":%', sample.evaluator, sample.eval_ver
    )


def replaces(new: Sample, old: Sample) -> bool:
    """Once it has finished, or has got at least as far as a run that did not."""
    return new.finished or (new.covers >= old.covers and (new.complete or not old.finished))


def earlier_samples(db: Database, run: StoredRun, sample: Sample) -> list[Sample]:
    """Those of the same version in the runs that `run` repeats."""
    found = samples_of(db, run.reruns).values()
    return [
        it for it in found if (it.evaluator, it.eval_ver) == (sample.evaluator, sample.eval_ver)
    ]


def replace_earlier(
    db: Database, number: int, evaluator: str, *, may_replace: bool = True, settling: bool = False
) -> None:
    """Bring the pooled figures in line with how far this run's sample has got."""
    run = load_run(db, number)
    sample = run.samples[evaluator]
    if settling and sample.replaced_by:
        _restore_if_ahead(db, run, sample)
    replaced = [
        old
        for old in earlier_samples(db, run, sample)
        if may_replace and old.pooled and sample.pooled and replaces(sample, old)
    ]
    for old in replaced:
        old.pooled, old.replaced_by = False, number
        save_sample(db, old)
        hide(db, old)
        _carry_labels(db, load_run(db, old.run), run, evaluator, back=False)
    wholes = _wholes(db, run, sample)
    for whole in wholes if sample.pooled and sample.finished else ():
        _carry_labels(db, run, whole, evaluator, back=True)
    changed = update_counted_earlier(db, sample) if run.reruns or wholes else []
    for it in changed:
        review(db, it)
    is_reviewed = any(it.run == number for it in changed)
    has_copy = f"""EXISTS (
        SELECT 1 FROM outcomes AS copy WHERE copy.request = outcomes.request
            AND copy.seq BETWEEN {sample.first_seq} AND {sample.last_seq} AND copy.run = {number}
            AND copy.evaluator = outcomes.evaluator
    )"""
    for old in replaced:
        review(db, old, f"NOT {has_copy}" if is_reviewed else "TRUE")
    if settling and sample.pooled and not is_reviewed:
        review(db, sample, f"(standing != {STANDING} OR open_run IS NOT NULL)")
    settled = [sample] if settling else []
    for it in _one_per_run([*replaced, *changed, *settled]):
        recount_paced(db, it)


def _one_per_run(samples: Iterable[Sample]) -> Iterable[Sample]:
    """Where a run's sample was loaded twice, the last copy."""
    return {it.run: it for it in samples}.values()


def _restore_if_ahead(db: Database, run: StoredRun, sample: Sample) -> None:
    """A rerun passed this run while both were going, and has since fallen behind or broken off."""
    later = _successor(db, sample, {})
    if later and not replaces(later, sample):
        sample.pooled, sample.replaced_by = True, None
        save_sample(db, sample)
        _carry_labels(db, run, load_run(db, later.run), sample.evaluator, back=True)
        for it in _one_per_run([sample, *update_counted_earlier(db, sample)]):
            review(db, it)


def update_counted_earlier(db: Database, like: Sample) -> list[Sample]:
    """Until a rerun replaces a run, that run stands for the rows which they share. A later run
    of a part stands for that part once it has finished, and for nothing before.

    Updates each sample of this version, and returns those that changed.
    """
    where = """evaluator = ? AND eval_ver = ? AND pooled = 1 AND (counted_earlier != '[]'
        OR EXISTS (SELECT 1 FROM runs WHERE number = run AND reruns != '{}'))"""
    samples = {it.run: it for it in samples_where(db, where, like.evaluator, like.eval_ver)}
    spans = defaultdict[int, set[tuple[int, int]]](set)
    load = cache(partial(load_run, db))
    for sample in list(samples.values()):
        run = load(sample.run)
        olds = {old.run: old for old in earlier_samples(db, run, sample)}
        for old in olds.values():
            if not (other := _successor(db, old, olds)) or other.run == run.number:
                continue
            if _is_part(load(other.run), run) and not other.finished:
                samples.setdefault(other.run, other)
                spans[other.run].update(file.positions for file in load(other.run).files)
            elif not _is_part(run, load(other.run)):
                spans[run.number].update(run.reruns[old.run])
    changed = [it for it in samples.values() if sorted(spans[it.run]) != it.counted_earlier]
    for sample in changed:
        sample.counted_earlier = sorted(spans[sample.run])
        save_sample(db, sample)
    return changed


def _is_part(run: StoredRun, of: StoredRun) -> bool:
    return run.number in of.reruns and (run.started_at, run.number) > (of.started_at, of.number)


def _successor(db: Database, sample: Sample | None, known: Mapping[int, Sample]) -> Sample | None:
    """The sample that now stands for this one's input."""
    while sample and (later := sample.replaced_by):
        sample = known.get(later) or samples_of(db, [later]).get((later, sample.evaluator))
    return sample if sample and sample.pooled else None


def remove_run(db: Database, number: int) -> list[int]:
    """Take a run out of every figure, and return those that count again.

    Its rows stay, for their verdicts and labels.
    """
    restored: set[int] = set()
    run = load_run(db, number)
    run.removed = True
    save_run(db, run)
    db.defer("UPDATE outcomes SET claimed_by = NULL WHERE claimed_by = ?", [number])
    for sample in run.samples.values():
        changed = [sample] if sample.pooled else []
        replaced = [old for old in earlier_samples(db, run, sample) if old.replaced_by]
        for whole in _wholes(db, run, sample) if sample.pooled else ():
            _carry_labels(db, run, whole, sample.evaluator, back=False)
        where = "evaluator = ? AND replaced_by = ?"
        for old in samples_where(db, where, sample.evaluator, number):
            old.replaced_by, old.pooled = sample.replaced_by, sample.pooled
            save_sample(db, old)
            if old.pooled:
                changed.append(old)
                _carry_labels(db, load_run(db, old.run), run, sample.evaluator, back=True)
        sample.pooled, sample.replaced_by = False, None
        save_sample(db, sample)
        hide(db, sample)
        for it in changed + update_counted_earlier(db, sample):
            review(db, it)
            recount_paced(db, it)
        # What counts again may have passed another run, which then got further.
        for old in sorted(replaced, key=lambda it: -it.covers):
            if old.settled:
                replace_earlier(db, old.run, old.evaluator, settling=True)
        now = samples_of(db, {it.run for it in (*changed, *replaced)}).values()
        restored |= {it.run for it in now if it.pooled and it.evaluator == sample.evaluator}
    return sorted(restored)


def _carry_labels(db: Database, old: StoredRun, new: StoredRun, name: str, *, back: bool) -> None:
    """A row that is read differently is still the row that was labelled."""
    spans = [
        (then, now)
        for file, now in zip(old.files, new.reruns.get(old.number, ()), strict=False)
        if (then := file.positions)[1] - then[0] == now[1] - now[0]  # else positions mean nothing
    ]
    source, target = old.samples[name], new.samples[name]
    if back:
        source, target, spans = target, source, [(now, then) for then, now in spans]
    sql = "SELECT position, req_id, content_hash, span_id FROM outcomes WHERE"
    labelled = {
        moved: row
        for position, *row in db.query(f"{sql} {rows_of(source)} {_LABELLED}")
        if (moved := _moved(position, spans))
    }
    rows = db.find(f"{sql} {rows_of(target)} AND position", list(labelled))
    moves = [
        ((was[0], was[1]), (req_id, content_hash))
        for position, req_id, content_hash, span_id in rows
        if (was := labelled[position])[2] in (None, span_id)
    ]
    move_labels(db, source.metric, moves)


def _moved(position: int, spans: Sequence[tuple[tuple[int, int], tuple[int, int]]]) -> int | None:
    within = (position - old[0] + new[0] for old, new in spans if is_within(position, [old]))
    return next(within, None)
