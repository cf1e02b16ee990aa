from typing import Annotated

import typer

from venire.cli.options import (
    DEFAULT_CONCURRENCY,
    DEFAULT_CONFIG,
    ConcurrencyOption,
    ConfigOption,
    EvaluatorOption,
    JsonOption,
    JunitOption,
    MapOption,
    MarkdownOption,
    MaxUsdOption,
    RetryFailedOption,
    StoreOption,
    parse_map,
    rate_option,
    store_flags,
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
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    retry_failed: RetryFailedOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether B passes less often than A. Files are judged first, as trials."""
    from venire.cli.ci.files import CiFiles, explained
    from venire.cli.loading import load_for_judging
    from venire.cli.output import print_json, warn
    from venire.cli.printing.comparison import print_comparison
    from venire.cli.printing.summary import warn_of_trouble
    from venire.cli.running import run_options, score_items
    from venire.evidence.gate import WAS_INTERRUPTED, Gate
    from venire.pipeline.scoring.comparing import compare_sides, narrowed_plan

    ci = CiFiles("compare", junit, markdown, [a, b, config, store])
    if a == b == "-":
        raise typer.BadParameter("only one of A and B can be stdin.")
    plan = narrowed_plan(load_for_judging(config, store).plan, evaluator)
    compared = compare_sides(
        plan,
        run_options(concurrency, max_usd, retry_failed),
        {"a": a, "b": b},
        parse_map(mapping),
        max_drop,
        lambda plan, options, it, run: score_items(plan, options, ci.noting(plan, it), run=run),
        warn,
    )
    for summary in compared.summaries[-2:]:
        warn_of_trouble(summary, store_flags(config, store))
    gate = Gate([WAS_INTERRUPTED])
    if comparison := compared.comparison:
        (print_json if as_json else print_comparison)(comparison)
        gate = comparison.gate(max_unscored=max_unscored)
    ci.write_comparison(plan, compared, gate)
    raise typer.Exit(explained(gate))
