from dataclasses import replace
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    JsonOption,
    MapOption,
    MaxUsdOption,
    RetryFailedOption,
    StoreOption,
    parse_map,
)


class Kind(StrEnum):
    CHECKS = auto()
    CASCADES = auto()
    PANELS = auto()
    EXAMPLES = auto()
    REASONS = auto()
    THRESHOLDS = auto()
    CRITERIA = auto()


def command(
    evaluator: Annotated[str, typer.Argument(metavar="ID", help="The judge to tune.")],
    files: Annotated[
        list[str], typer.Argument(metavar="LOG", help="The logs that hold the labelled rows.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write your configuration here, with the winner in it.")
    ] = None,
    others: Annotated[
        Path | None,
        typer.Option("--with", help="A configuration whose evaluators are further candidates."),
    ] = None,
    best: Annotated[
        bool, typer.Option("--best", help="Pick the most accurate, whatever it costs.")
    ] = False,
    skip: Annotated[list[Kind] | None, typer.Option(help="A kind of change not to try.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it would cost, and send nothing.")
    ] = False,
    mapping: MapOption = None,
    max_usd: MaxUsdOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    retry_failed: RetryFailedOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find a cheaper or a better judge from your labels, and write it to a new file."""
    from venire.budget import format_usd, to_usd
    from venire.cli import exporting
    from venire.cli.loading import open_store
    from venire.cli.output import print_json, warn
    from venire.cli.printing.tuning import print_outlook, print_tuned, remark, warn_of_changes
    from venire.cli.running import run_options, score_items
    from venire.sources import permitted, read_records
    from venire.sources.columns import with_named_columns
    from venire.tuning.candidates import Candidates
    from venire.tuning.trials import Stopped, Trials
    from venire.tuning.tuning import Tuner
    from venire.tuning.writing import MARK, tuned_text

    if str(out) == "-" or not (out or dry_run):
        raise typer.BadParameter("name the file to write, as in tuned.yaml.", param_hint="--out")
    candidates = Candidates(config, store, evaluator)
    given = candidates.read(others) if others else []
    plan = candidates.config.plan
    kind = exporting.Kind("was not written by `tune`", lambda it: it.startswith(MARK.encode()))
    file = out and exporting.OutputFile(out, kind, [*files, config, others, plan.store])
    files = permitted(files, plan.hosts)
    trials = Trials(candidates, run_options(concurrency, max_usd, retry_failed), score_items)
    with open_store(candidates.config) as opened:
        tuner = Tuner(candidates, given, trials, opened, skip or ())
        everyone = replace(plan, evaluators=(*plan.evaluators, *(it.evaluator for it in given)))
        paths = with_named_columns(parse_map(mapping), everyone.metadata_keys)
        records = tuner.labelled(read_records(files, paths, units=plan.units), warn)
        if dry_run:
            (print_json if as_json else print_outlook)(tuner.forecast(records))
            return
        try:
            result, winner = tuner.tune(records, warn, best=best)
        except Stopped as stop:
            spent = format_usd(to_usd(trials.spent))
            warn(f"{stop}\nNothing was written. {spent} was spent, and a rerun reuses its votes.")
            raise typer.Exit(stop.exit_status) from None
    if winner and file:
        with file.open_text() as stream:
            stream.write(tuned_text(candidates, winner, file.path.parent, remark(result)))
    if as_json:
        print_json(result)
    else:
        print_tuned(result, str(out), best=best)
    if winner is None:
        raise typer.Exit(1)
    warn_of_changes(candidates.current, winner, str(out))
