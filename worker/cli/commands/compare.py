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
    a: Annotated[str, typer.Argument(help="The baseline's answers: a file, a folder, - or a run.")],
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
    """Say whether B passes less often than A. Files are judged first, as trials."""
    from dataclasses import replace

    from venire.cli.comparing import compare_sides
    from venire.cli.loading import load_for_judging
    from venire.cli.output import print_json, warn
    from venire.cli.printing.comparison import print_comparison
    from venire.cli.printing.summary import warn_of_trouble
    from venire.cli.running import run_options

    if a == b == "-":
        raise typer.BadParameter("only one of A and B can be stdin.")
    plan = load_for_judging(config, store).plan
    chosen = tuple(each for each in plan.evaluators if evaluator in (None, each.id, each.account))
    if not chosen:
        known = ", ".join(each.id for each in plan.evaluators)
        raise typer.BadParameter(f"choose one of {known}.", param_hint="--evaluator")
    options = run_options(concurrency, max_usd, retry_failed)
    plan = replace(plan, evaluators=chosen)
    comparison, summaries = compare_sides(
        plan, options, {"a": a, "b": b}, parse_map(mapping), max_drop
    )
    for summary in summaries[-2:]:
        warn_of_trouble(summary)
    if comparison is None:
        warn("Interrupted. The verdicts so far are kept, and the same command goes on.")
        raise typer.Exit(130)
    (print_json if as_json else print_comparison)(comparison)
    if any(summary.exit_status() == 3 for summary in summaries):
        warn("A cap stopped the run. The same command goes on, after 00:00 UTC or with more.")
        raise typer.Exit(3)
    if fault := comparison.why_unreliable(max_unscored):
        warn(fault)
    is_stopped = any(it.stopped for summary in summaries for it in summary.evaluators.values())
    raise typer.Exit(1 if fault or is_stopped else comparison.exit_status())
