import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    FailUnderOption,
    FromOption,
    JsonOption,
    JunitOption,
    MapOption,
    MarkdownOption,
    MaxUsdOption,
    RetryFailedOption,
    SinceOption,
    StoreOption,
    UntilOption,
    parse_floors,
    parse_map,
    rate_option,
    store_flags,
)


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="Files, folders, globs, s3:// or gs://; - is stdin."),
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="Score the traffic that the store has captured.")
    ] = False,
    tool: FromOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    out: Annotated[
        Path | None,
        typer.Option(help="For the outcomes: JSON Lines, .csv, .parquet or .xlsx."),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Name this run.")] = None,
    trial: Annotated[
        bool, typer.Option("--trial", help="Keep this run out of reports, drift and alerts.")
    ] = False,
    mapping: MapOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it would cost, and send nothing.")
    ] = False,
    batch: Annotated[
        bool, typer.Option("--batch", help="Use batch APIs: half the price, but it can take hours.")
    ] = False,
    preview: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Show how N records are read, and send nothing."),
    ] = None,
    max_usd: MaxUsdOption = None,
    fail_under: FailUnderOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    precision: Annotated[
        float | None, rate_option("Stop once each pass rate is known this closely, as 0.02.")
    ] = None,
    max_unscored: Annotated[
        float, rate_option("Exit 1 if more rows are unreadable, failed or refused.")
    ] = 0.01,
    retry_failed: RetryFailedOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge the requests in log files, or in a tracing tool."""
    from venire.cli.ci.files import CiFiles, explained
    from venire.cli.exporting import OUTCOMES, OutputFile, write_outcomes
    from venire.cli.loading import captured_traffic, load_for_judging
    from venire.cli.output import print_json, warn
    from venire.cli.printing.fails import print_some_fails
    from venire.cli.printing.preview import print_preview
    from venire.cli.printing.summary import (
        print_estimate,
        print_precision,
        print_summary,
        warn_of_trouble,
        warn_of_unreadable,
        warn_of_unused,
    )
    from venire.cli.running import run_options, score_items
    from venire.evidence.gate import UNRELIABLE, Finding, Gate, require_rated
    from venire.evidence.stats.stopping import Precision
    from venire.pipeline.scoring.estimate import estimate
    from venire.pipeline.scoring.recording import RunOptions
    from venire.pipeline.scoring.selector import Input
    from venire.sources import permitted, read_records
    from venire.sources.columns import with_named_columns
    from venire.sources.formats import name_of
    from venire.sources.raw_rows import RawRows

    if bool(files) + stored + bool(tool) != 1:
        raise typer.BadParameter("name the files to score, or pass --stored or --from; only one.")
    if not tool and (since or until):
        raise typer.BadParameter("--since and --until go with --from.")
    if dry_run or preview:
        junit = markdown = None
    ci = CiFiles("score", junit, markdown, [*(files or ()), config, store, out])
    floors, flags = parse_floors(fail_under), store_flags(config, store)
    paths = parse_map(mapping)
    unconfigured = preview and not tool and config == DEFAULT_CONFIG and not config.exists()
    loaded = None if unconfigured else load_for_judging(config, store)
    plan, period = loaded.plan if loaded else None, None
    has_sinks = loaded and loaded.settings.evals.sinks and not (preview or dry_run or trial)
    if loaded and (tool or has_sinks):
        from venire.cli.tracing_tools import Period, check_sinks, send_scores

        period = Period.of(loaded, tool, since or "24h", until) if tool else None
        if has_sinks:
            check_sinks(loaded)
    source = ", ".join(map(name_of, files)) if files else str(period or "the store")
    enough, raw = None if precision is None else Precision(precision), RawRows()
    recorded = RunOptions(run, source, trial, raw, precision=enough, floors=floors)
    paths = with_named_columns(paths, plan.metadata_keys if plan else ())
    files = permitted(files or (), plan.hosts if plan else None)
    items: Iterable[Input]
    if files:
        items = read_records(files, paths, warn_of_unused, raw, units=plan.units if plan else ())
    else:
        items = period.items(paths, raw) if period else captured_traffic(config, store)
    if preview or not plan:
        print_preview(items, preview or 0, plan, as_json=as_json)
        return
    require_rated(floors, [it.id for it in plan.evaluators if it.gives_pass_rate])
    options = run_options(concurrency, max_usd, retry_failed)
    if dry_run:
        cost = estimate(plan, options, items, batch=batch, precision=enough, raw=recorded.raw)
        warn_of_unreadable(cost)
        (print_json if as_json else print_estimate)(cost)
        return
    file = out and OutputFile(out, OUTCOMES, [*(files or ()), config, plan.store])
    export = partial(write_outcomes, file, reasons=plan.capture.reasons) if file else None
    summary = score_items(plan, options, ci.noting(plan, items), export, run=recorded, batch=batch)
    warn_of_trouble(summary, flags)
    if raw.is_picked and not trial:
        warn("This run is a trial, in no report: `outcomes` chose its rows, so they are no sample.")
    with redirect_stdout(sys.stderr if str(out) == "-" else sys.stdout):
        (print_json if as_json else print_summary)(summary)
        if not as_json:
            if enough:
                print_precision(summary, plan.evaluators, enough)
            print_some_fails(plan, summary, flags)
    gate = summary.gate(max_unscored=max_unscored)
    if loaded and has_sinks and not summary.interrupted and not send_scores(loaded):
        gate = Gate([*gate.findings, Finding(UNRELIABLE, "Some scores did not reach their sink.")])
    ci.write_summary(plan, summary, gate)
    raise typer.Exit(explained(gate) if floors else gate.status)
