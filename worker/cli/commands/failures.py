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
    RequestsSinceOption,
    RequestsUntilOption,
    RetryFailedOption,
    RunOption,
    StoreOption,
    parse_map,
)


def command(
    evaluator: Annotated[str, typer.Argument(metavar="ID", help="The evaluator.")],
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="LOG", help="The scored logs, for their text and metadata."),
    ] = None,
    run: RunOption = None,
    since: RequestsSinceOption = None,
    until: RequestsUntilOption = None,
    themes: Annotated[
        bool, typer.Option("--themes", help="Pay the judge's model to name the failure modes.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the themes as an evaluator.")
    ] = None,
    saved: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Sort into these saved themes.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what --themes would cost, and send nothing.")
    ] = False,
    max_usd: MaxUsdOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    retry_failed: RetryFailedOption = False,
    mapping: MapOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where an evaluator's fails gather, and why they fail."""
    from dataclasses import replace

    import msgspec

    from venire.cli.loading import open_evidence
    from venire.cli.output import print_json, warn
    from venire.cli.printing.failures import print_failures
    from venire.cli.reading_fails import FailedText, only_one
    from venire.evidence.reports.failures import failures_in, read_verdicts
    from venire.evidence.reports.report import period_of
    from venire.sources import permitted

    if not themes and (save or saved or dry_run):
        raise typer.BadParameter("--save, --from and --dry-run go with --themes.")
    with open_evidence(config, store, evaluator, run=run) as opened:
        chosen, storage = only_one(opened.evaluators, evaluator), opened.storage
        with opened.store.reading() as db:
            begin, end = period_of(db.now, since, until, "--")
            scope = replace(chosen.scope, since=begin, until=end)
            rows, fails, unscored = read_verdicts(db, scope, reasons=storage.capture.reasons)
        text = FailedText(opened.store, fails)
        if logs:
            logs = permitted(logs, storage.settings.egress.hosts)
            rows = text.read_logs(logs, parse_map(mapping), rows, storage.settings.evals)
    found, status = failures_in(chosen.name, scope.eval_ver, rows, fails, unscored), 0
    if themes and not fails:
        warn("There are no fails, so there are no themes.")
    elif themes:
        from venire.cli.running import run_options
        from venire.cli.themes import ThemeFinder

        options = run_options(concurrency, max_usd, retry_failed)
        finder = ThemeFinder(config, store, scope, options, fails, saved, save)
        if dry_run:
            finder.print_cost(as_json)
            return
        found, status = msgspec.structs.replace(found, themes=finder.find()), finder.exit_status
    (print_json if as_json else print_failures)(text.added_to(found))
    raise typer.Exit(status)
