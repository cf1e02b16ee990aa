import re
from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    EvaluatorOption,
    JsonOption,
    MapOption,
    StoreOption,
    parse_map,
    rate_option,
)


def command(
    evaluator: EvaluatorOption = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only this run, by id or name.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Requests from then on: 24h, 7d or 2027-01-31 (UTC)."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Requests before then.")] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="model (default), tag, tool, metadata.KEY, hour, day, week, month; repeatable.",
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Only answers by this model.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only requests with this tag.")] = None,
    k: Annotated[
        int | None, typer.Option("--k", min=1, max=1000, help="Add pass@k and pass^k over `case`.")
    ] = None,
    eval_ver: Annotated[
        str | None, typer.Option(metavar="VERSION", help="This version, not the configured one.")
    ] = None,
    fail_under: Annotated[
        float | None, rate_option("Exit 4 if a headline rate is lower, and 1 if one is missing.")
    ] = None,
    max_unscored: Annotated[
        float | None, rate_option("Exit 1 if more rows lack a verdict. With --fail-under: 0.01.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a page with charts and failures."),
    ] = None,
    log: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="The scored log, for --html to quote.")
    ] = None,
    mapping: MapOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show pass rates with 95% intervals, corrected where there are human labels."""
    from venire.cli.loading import moment, open_evidence
    from venire.cli.output import print_json, warn
    from venire.cli.printing.report import print_report
    from venire.evidence.reports.report import BREAKDOWNS, ReportQuery, build_report, shortfalls
    from venire.store.judging.rollups import EVER

    if run and eval_ver:
        raise typer.BadParameter("a run has its own versions, so --run takes no --eval-ver.")
    for kind in by or ():
        if kind not in BREAKDOWNS and not re.fullmatch(r"metadata\..+", kind):
            known = ", ".join(BREAKDOWNS)
            raise typer.BadParameter(f"choose among {known} and metadata.KEY.", param_hint="--by")
    if log and not html:
        raise typer.BadParameter("--log goes with --html.")
    with (
        open_evidence(config, store, evaluator, eval_ver, run) as opened,
        opened.store.reading() as db,
    ):
        begin = -EVER if since is None else moment(since, db.now, "--since")
        end = EVER if until is None else moment(until, db.now, "--until")
        if begin >= end:
            raise typer.BadParameter("--since must come before --until.")
        query = ReportQuery(begin, end, model, tag, by or ["model"], k)
        reports = build_report(db, opened.evaluators, query, opened.settings.validation)
        if html:
            from venire.cli.pages import write_html
            from venire.config import load_storage

            shown = [each for each in opened.evaluators if each.name in reports]
            storage, paths = load_storage(config, store=store), parse_map(mapping)
            write_html(html, db, config, storage, shown, query, log or [], paths)
    (print_json if as_json else print_report)(reports)
    failures = list(shortfalls(reports, fail_under, max_unscored))
    for _, reason in failures:
        warn(reason)
    raise typer.Exit(min((status for status, _ in failures), default=0))
