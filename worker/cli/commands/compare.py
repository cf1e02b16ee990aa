from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    EvaluatorOption,
    JsonOption,
    MapOption,
    StoreOption,
    parse_map,
    rate_option,
    usd_option,
)


def command(
    a: Annotated[str, typer.Argument(help="The baseline's answers: a file, a folder or -.")],
    b: Annotated[str, typer.Argument(help="The candidate's answers.")],
    max_drop: Annotated[
        float | None,
        rate_option("Exit 4 if B is shown worse by more than this, 5 if the data cannot tell."),
    ] = None,
    evaluator: EvaluatorOption = None,
    mapping: MapOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    max_usd: Annotated[float | None, usd_option("One more cap, on this run alone.")] = None,
    max_unscored: Annotated[
        float, rate_option("Exit 1 if more of a file's rows are unreadable, failed or refused.")
    ] = 0.01,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again where the same failure is likely.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge two files of answers, and say whether B passes less often than A."""
    from dataclasses import replace

    from venire.budget import to_nanos
    from venire.cli.comparison import print_comparison, read_both, run_comparison
    from venire.cli.loading import load_for_judging
    from venire.cli.output import print_json, warn
    from venire.cli.summary import warn_of_trouble
    from venire.pipeline import Options

    if a == b == "-":
        raise typer.BadParameter("only one of A and B can be stdin.")
    plan = load_for_judging(config, store).plan
    chosen = tuple(each for each in plan.evaluators if evaluator in (None, each.id))
    if not chosen:
        known = ", ".join(each.id for each in plan.evaluators)
        raise typer.BadParameter(f"choose one of {known}.", param_hint="--evaluator")
    run_cap = None if max_usd is None else to_nanos(max_usd)
    options = Options(concurrency=concurrency, run_cap=run_cap, retry_failed=retry_failed)
    comparer, items = read_both(a, b, parse_map(mapping))
    plan = replace(plan, evaluators=chosen)
    comparison, summary = run_comparison(plan, options, comparer, items, max_drop)
    warn_of_trouble(summary)
    (print_json if as_json else print_comparison)(comparison)
    status = summary.exit_status(max_unscored=max_unscored)
    if status == 3:
        warn("A cap stopped the run. The same command goes on, after 00:00 UTC or with more.")
    elif fault := comparison.fault(max_unscored):
        warn(fault)
        status = status or 1
    raise typer.Exit(status or comparison.exit_status())
