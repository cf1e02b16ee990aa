from typing import Annotated

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    evaluator: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="One judge; all of them by default.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the result, but promote and withdraw nothing.")
    ] = False,
    against: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Compare with this `eval_ver`, or evaluator's id."),
    ] = None,
    open_labels: Annotated[
        bool, typer.Option("--open", help="Make all labels so far development labels, for good.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test judges against human labels, and promote those that have earned it."""
    from venire.cli.loading import open_store
    from venire.cli.output import warn
    from venire.cli.printing.validation import print_as_json, print_results, warn_of_opening
    from venire.config import load_config
    from venire.core import SetupError
    from venire.evidence.judge_version import find_judge, judges_of
    from venire.evidence.labels.gold import gold_set
    from venire.evidence.validation.against import compare_versions, find_version
    from venire.evidence.validation.assessment import assess, recorded
    from venire.store.evidence.labels import mark_tuned_on

    loaded = load_config(config, store=store)
    settings = loaded.settings.evals.validation
    with open_store(loaded) as opened:
        with opened.reading() as db:
            plan = loaded.plan
            judges = [find_judge(db, plan, evaluator)] if evaluator else judges_of(plan)
            if (against or open_labels) and len(judges) != 1:
                raise SetupError("--against and --open are for one judge. Give its id.")
            other = find_version(db, judges[0], against) if against else None
            needed = judges if dry_run or against or open_labels else []
            found = {it.evaluator: assess(db, it, settings) for it in needed}
            comparison = None
            if other:
                gold = found[judges[0].evaluator].gold
                comparison = compare_versions(gold, other, gold_set(db, other, settings))
        if open_labels:
            warn_of_opening(found[judges[0].evaluator].result, dry_run)
        if open_labels and not dry_run:
            with opened.writing() as db:
                mark_tuned_on(db, judges[0].metric)
            found.clear()
        for it in () if dry_run else judges:
            found[it.evaluator] = recorded(opened, it, settings, found.get(it.evaluator))
    (print_as_json if as_json else print_results)(found, comparison)
    if not judges:
        warn("No judge is configured. Code checks are measured without labels.")
    elif dry_run:
        warn("Nothing was recorded. Run it without --dry-run to promote or withdraw.")
    elif not (as_json or settings.auto_validate.enabled):
        warn("\nRun this again after new labels: the daemon will not, as `auto_validate` is off.")
