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
    MaxUsdOption,
    RetryFailedOption,
    StoreOption,
    parse_map,
    rate_option,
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
    max_usd: MaxUsdOption = None,
    max_unscored: Annotated[
        float, rate_option("Exit 1 if more of a side's rows are missing, unreadable or unscored.")
    ] = 0.01,
    retry_failed: RetryFailedOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge two files of answers, and say whether B passes less often than A."""
    from dataclasses import replace

    from venire.cli.comparing import read_both, run_comparison
    from venire.cli.loading import load_for_judging
    from venire.cli.output import print_json, warn
    from venire.cli.printing.comparison import print_comparison
    from venire.cli.printing.summary import warn_of_trouble
    from venire.cli.running import run_options

    if a == b == "-":
        raise typer.BadParameter("only one of A and B can be stdin.")
    plan = load_for_judging(config, store).plan
    chosen = tuple(each for each in plan.evaluators if evaluator in (None, each.id))
    if not chosen:
        known = ", ".join(each.id for each in plan.evaluators)
        raise typer.BadParameter(f"choose one of {known}.", param_hint="--evaluator")
    options = run_options(concurrency, max_usd, retry_failed)
    comparer, items = read_both(a, b, parse_map(mapping))
    plan = replace(plan, evaluators=chosen)
    comparison, summary = run_comparison(plan, options, comparer, items, max_drop)
    warn_of_trouble(summary)
    (print_json if as_json else print_comparison)(comparison)
    status = summary.exit_status(max_unscored=max_unscored)
    if status == 3:
        warn("A cap stopped the run. The same command goes on, after 00:00 UTC or with more.")
    elif fault := comparison.why_unreliable(max_unscored):
        warn(fault)
        status = status or 1
    raise typer.Exit(status or comparison.exit_status())
