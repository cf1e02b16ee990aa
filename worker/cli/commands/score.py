import sys
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    JsonOption,
    MapOption,
    StoreOption,
    parse_map,
    rate_option,
    usd_option,
)

if TYPE_CHECKING:
    from collections.abc import Iterable

    from venire.pipeline import Options
    from venire.pipeline.survey import Input
    from venire.plan import Plan


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="Log files or folders; - is stdin."),
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="Score the traffic that the store has captured.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="Write the outcomes here: JSON Lines, or CSV if it ends so.")
    ] = None,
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
    max_usd: Annotated[float | None, usd_option("One more cap, on this run alone.")] = None,
    fail_under: Annotated[float | None, rate_option("Exit 4 if a pass rate is lower.")] = None,
    max_unscored: Annotated[
        float, rate_option("Exit 1 if more rows are unreadable, failed or refused.")
    ] = 0.01,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again where the same failure is likely.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge the requests in log files."""
    from venire.budget import to_nanos
    from venire.cli.exporting import check_out, write_outcomes
    from venire.cli.loading import load_for_judging
    from venire.cli.output import print_json
    from venire.cli.preview import print_preview
    from venire.cli.running import check_batch_apis, score_items
    from venire.cli.summary import print_summary, warn_of_trouble
    from venire.pipeline import Options
    from venire.sources import read_records

    if bool(files) == stored:
        raise typer.BadParameter("name the files to score, or pass --stored; not both.")
    items = read_records(files, parse_map(mapping)) if files else _stored(config, store)
    if preview:
        unconfigured = config == DEFAULT_CONFIG and not config.exists()
        evaluators = () if unconfigured else load_for_judging(config, store).plan.evaluators
        print_preview(items, preview, evaluators, as_json=as_json)
        return
    plan = load_for_judging(config, store).plan
    run_cap = None if max_usd is None else to_nanos(max_usd)
    options = Options(concurrency=concurrency, run_cap=run_cap, retry_failed=retry_failed)
    if batch:
        check_batch_apis(plan)
    if dry_run:
        _dry_run(plan, options, items, batch=batch, as_json=as_json)
        return
    if out:
        check_out(out, [*(files or ()), config, plan.store])
    on_outcomes = partial(write_outcomes, out) if out else None
    summary = score_items(plan, options, items, on_outcomes, batch=batch)
    warn_of_trouble(summary)
    with redirect_stdout(sys.stderr if str(out) == "-" else sys.stdout):
        (print_json if as_json else print_summary)(summary)
    raise typer.Exit(summary.exit_status(max_unscored=max_unscored, fail_under=fail_under))


def _stored(config: Path, store: Path | None) -> "Iterable[Input]":
    from venire.config import load_storage
    from venire.store import Store
    from venire.store.requests import stored_requests

    with Store(load_storage(config, store=store).store, create=False) as opened:
        yield from stored_requests(opened)


def _dry_run(
    plan: "Plan", options: "Options", items: "Iterable[Input]", *, batch: bool, as_json: bool
) -> None:
    from venire.cli.output import print_json
    from venire.cli.summary import print_estimate, warn_of_unreadable
    from venire.pipeline.estimate import Estimator
    from venire.pipeline.worksheet import Worksheet
    from venire.store import Store

    with ExitStack() as stack:
        # A dry run makes no store, and connects to none.
        local = isinstance(plan.store, Path) and plan.store.exists()
        store = stack.enter_context(Store(plan.store)) if local else None
        worksheet = stack.enter_context(closing(Worksheet(keep_outcomes=False)))
        estimate = Estimator(plan, store, worksheet, options, batch=batch).estimate(items)
    warn_of_unreadable(estimate)
    (print_json if as_json else print_estimate)(estimate)
