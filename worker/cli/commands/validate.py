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
    from msgspec.structs import replace

    from venire.cli.loading import open_store
    from venire.cli.output import print_json, warn
    from venire.cli.printing.validation import print_results, warn_of_opening
    from venire.config import load_config
    from venire.core import SetupError
    from venire.evidence.judge_version import find_judge, judges_of
    from venire.evidence.validation.against import compare_versions, find_version
    from venire.evidence.validation.assessment import assess, validate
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
            comparison = other and compare_versions(db, judges[0], other, settings)
            results = {it.evaluator: assess(db, it, settings).result for it in judges if dry_run}
            if open_labels:
                warn_of_opening(assess(db, judges[0], settings).result, dry_run)
        if not dry_run:
            if open_labels:
                with opened.writing() as db:
                    mark_tuned_on(db, judges[0].metric)
            results = {it.evaluator: validate(opened, it, settings) for it in judges}
    results = {name: replace(it, against=comparison) for name, it in results.items()}
    (print_json if as_json else print_results)(results)
    if not judges:
        warn("No judge is configured. Code checks are measured without labels.")
    elif dry_run:
        warn("Nothing was recorded. Run it without --dry-run to promote or withdraw.")
    elif not (as_json or settings.auto_validate.enabled):
        count = len(judges_of(plan))
        warn(f"\n`auto_validate` is off: only this command validates. Judges seen: {count}.")
