from venire.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    EvaluatorOption,
    JsonOption,
    StoreOption,
)


def command(
    evaluator: EvaluatorOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit each judge's raw score to the probability that a person would pass the row."""
    from venire.cli.loading import open_evidence
    from venire.cli.output import print_json
    from venire.cli.printing.calibration import print_calibrations
    from venire.core import SetupError
    from venire.evidence.reports.calibration import refit

    with open_evidence(config, store, evaluator) as (opened, storage, evaluators):
        settings = storage.settings.evals
        if not settings.calibration.quality.enabled:
            raise SetupError(
                "Calibration is off. Set `evals.calibration.quality` to "
                "`{enabled: true, confidence: 0.9}`, or to a confidence of your choice."
            )
        statuses = {it.name: refit(opened, it, settings) for it in evaluators if not it.is_check}
    (print_json if as_json else print_calibrations)(statuses)
