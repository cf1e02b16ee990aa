"""`venire label`: imports labels, and exports sheets to fill in."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from venire.cli.exporting import SHEET, OutputFile, save_sheet
from venire.cli.loading import open_store
from venire.cli.output import print_json, say, warn
from venire.config import Config
from venire.core import SetupError
from venire.evidence.judge_version import JudgeVersion, find_judge, judges_of
from venire.evidence.labels import sheet
from venire.evidence.labels.importing import (
    Imported,
    LabelRow,
    import_labels,
    infer_judge,
    read_label_rows,
)
from venire.judges import Record, Unit
from venire.pipeline.selection import draw
from venire.plan import Plan
from venire.sources import Unreadable, permitted, read_records

_MOST_SHOWN = 10


def import_files(
    config: Config,
    files: Sequence[str],
    mapping: Mapping[str, str],
    metric: str | None,
    annotator: str | None,
    run: str | None,
    as_json: bool,
) -> Imported:
    units = {it.unit for it in config.plan.evaluators if metric in (None, it.metric, it.id)}
    unit: Unit = units.pop() if len(units) == 1 else "call"
    files = permitted(files, config.plan.hosts)
    rows = [row for file in files for row in read_label_rows(file, mapping, unit)]
    source = ", ".join(files)
    return import_rows(config, rows, source, metric, annotator, run, as_json, ids_may_repeat=True)


def import_rows(
    config: Config,
    rows: Sequence[LabelRow | Unreadable],
    source: str,
    metric: str | None,
    annotator: str | None,
    run: str | None,
    as_json: bool,
    *,
    ids_may_repeat: bool = False,
) -> Imported:
    """A file's ids may be row numbers, which repeat from run to run. A tracing tool's do not."""
    with open_store(config, create=True) as store:
        done = import_labels(store, config.plan, rows, metric, annotator, run)
    if done.blank == len(rows):
        raise SetupError(f"No row has a label in {source}.")
    for refusal in done.refused[:_MOST_SHOWN]:
        warn(f"{refusal.place}: {refusal.why}")
    if len(done.refused) > _MOST_SHOWN:
        warn(f"And {len(done.refused) - _MOST_SHOWN:,} more. --json lists them all.")
    if done.replaced_unnamed:
        warn(
            f"warning: {done.replaced_unnamed:,} labels replaced others that had no annotator. If "
            "they are a second person's, import both files again, each with --annotator NAME."
        )
    if done.notes_not_kept:
        warn(f"{done.notes_not_kept:,} notes were not kept, since `capture.reasons` is off.")
    if as_json:
        print_json(done)
        return done
    counts = {name: getattr(done, name) for name in ("replaced", "unchanged", "removed", "blank")}
    counts["refused"] = len(done.refused)
    say(f"Labels: {done.added:,} added{''.join(f', {n:,} {k}' for k, n in counts.items() if n)}.")
    if done.notes:
        say(f"Notes: {done.notes:,} kept with them.")
    for it in done.runs[-_MOST_SHOWN:]:
        say(f"{it.labels:,} are for rows of run {it.name or it.id} ({it.source}).")
    by_id_alone = any(isinstance(row, LabelRow) and not row.content_hash for row in rows)
    if done.runs and not run and ids_may_repeat and by_id_alone:
        say("If they are meant for another run, score it and import them again with --run RUN.")
    if done.not_judged_yet:
        say(f"{done.not_judged_yet:,} will count once their requests have been judged.")
    if done.revisions:
        say(f"To test the judge of {', '.join(done.revisions)} against them: venire validate")
    return done


def export_sheet(
    config: Config,
    files: Sequence[str],
    mapping: Mapping[str, str],
    metric: str | None,
    count: int,
    segment: str | None,
    out: Path,
    as_json: bool,
) -> None:
    plan = config.plan
    file = OutputFile(out, SHEET, [*files, plan.store])
    with open_store(config, create=bool(files)) as store:
        with store.reading() as db:
            judge = find_judge(db, plan, metric) if metric else infer_judge(judges_of(plan), {})
        if files:
            records = _marked_if_sampled(plan, judge, permitted(files, plan.hosts), mapping)
            items = sheet.from_log(store, judge, count, segment, records)
        else:
            items = sheet.from_store(store, judge, count, segment)
    if not items:
        where = "" if segment is None else f" in the segment {segment!r}"
        raise SetupError(
            f"{judge.evaluator} has no unlabelled row{where}, demo data aside. Score more first."
        )
    if not (as_json and file.is_stdout):
        save_sheet(file, sheet.sheet_of(items, judge.scale.levels))
    if as_json:
        print_json({"items": items} if file.is_stdout else {"rows": len(items), "out": str(out)})
    warn(
        f"{len(items):,} rows to label for {judge.metric}. Fill in `label` with "
        f"{judge.scale.in_words}, then run: venire label {'SHEET' if file.is_stdout else out}"
    )
    if not any(item.instruction or item.output for item in items):
        warn(
            "warning: the sheet has no text to read. Name the log (venire label --export "
            f"{count} LOG), or turn on `dashboard.capture.request` and `response` before scoring."
        )


def _marked_if_sampled(
    plan: Plan, judge: JudgeVersion, files: Sequence[str], mapping: Mapping[str, str]
) -> Iterator[tuple[Record, bool]]:
    evaluator = next((it for it in plan.evaluators if it.id == judge.evaluator), None)
    unit = evaluator.unit if evaluator else "call"
    for item in read_records(files, mapping, units=[unit]):
        if (
            isinstance(item, Record)
            and item.unit == unit
            and not (evaluator and evaluator.where.skips(item))
        ):
            yield item, evaluator is None or draw(item) < evaluator.sample_rate
