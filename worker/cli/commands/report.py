from pathlib import Path
from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    EvaluatorOption,
    FailUnderOption,
    JsonOption,
    JunitOption,
    MapOption,
    MarkdownOption,
    RequestsSinceOption,
    RequestsUntilOption,
    RunOption,
    StoreOption,
    parse_floors,
    parse_map,
    rate_option,
)


def command(
    evaluator: EvaluatorOption = None,
    run: RunOption = None,
    since: RequestsSinceOption = None,
    until: RequestsUntilOption = None,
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
    fail_under: FailUnderOption = None,
    max_unscored: Annotated[
        float | None, rate_option("Exit 1 if more rows lack a verdict. With --fail-under: 0.01.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a page with charts and failures."),
    ] = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    log: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="The scored log, for those files to quote."),
    ] = None,
    mapping: MapOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show pass rates with 95% intervals, corrected where there are human labels."""
    from venire.cli.ci.files import CiFiles, explained
    from venire.cli.loading import open_evidence
    from venire.cli.output import print_json
    from venire.cli.printing.report import print_report
    from venire.evidence.reports.report import build_report, report_query

    ci = CiFiles("report", junit, markdown, [*(log or ()), config, store, html])
    floors = parse_floors(fail_under)
    if log and not (html or junit or markdown):
        raise typer.BadParameter("--log goes with --html, --junit or --markdown.")
    with (
        open_evidence(config, store, evaluator, eval_ver, run) as opened,
        opened.store.reading() as db,
    ):
        storage = opened.storage
        query = report_query(db.now, since, until, model, tag, by, k, flag="--")
        reports = build_report(db, opened.evaluators, query, storage.settings.evals.validation)
        gate = reports.gate(fail_under=floors, max_unscored=max_unscored)
        if html:
            from venire.cli.pages import write_html

            shown = [each for each in opened.evaluators if each.name in reports]
            write_html(html, db, config, storage, shown, query, log or [], parse_map(mapping))
    (print_json if as_json else print_report)(reports)
    if ci.are_wanted:
        from venire.sources import permitted, read_records

        scopes = {it.name: query.narrow(it.scope) for it in opened.evaluators}
        log = permitted(log or (), storage.settings.egress.hosts)
        logged = read_records(log, parse_map(mapping), units=("trace", "session")) if log else ()
        ci.write_report(storage, scopes, reports, floors, logged, gate)
    raise typer.Exit(explained(gate))
