"""The keys of the file, other than those of an evaluator."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from venire.config.schema.block import Block, blocks_in, empty
from venire.config.schema.evaluators import EvaluatorBlock, RubricBlock
from venire.config.schema.values import (
    Allow,
    CalibrationRows,
    Chance,
    Count,
    EnvName,
    Host,
    Kappa,
    PositiveSeconds,
    PositiveShare,
    Seconds,
    Share,
    Slug,
    Text,
    Usd,
)

GoldSource = Literal["outcomes", "feedback"]


class Outcomes(Block):
    """The routes that take outcomes in, and how long outcomes are kept."""

    api_enabled: bool | None = None
    otel_ingest: bool | None = None
    retention: Seconds | None = None


class AnnotationQueue(Block):
    """The route that hands out rows to label."""

    enabled: bool | None = None


class AutoValidate(Block):
    """Validation that the daemon runs by itself."""

    enabled: bool | None = None
    interval: Seconds | None = None
    new_labels_threshold: Count | None = None


class Validation(Block):
    """What human labels must show before a judge's outcomes count as measured."""

    min_kappa: Kappa | None = None
    require_iaa: bool | None = None
    gold_sources: Annotated[tuple[GoldSource, ...], Field(min_length=1)] | None = None
    selective_risk: Chance | None = None
    min_labels: Count | None = None
    min_labels_per_class: Count | None = None
    max_flip_rate: Share | None = None
    auto_validate: AutoValidate = empty(AutoValidate)


class QualityCalibration(Block):
    """Turns raw scores into probabilities, for each metric and judged model."""

    enabled: bool | None = None
    confidence: Chance | None = None
    min_n: CalibrationRows | None = None
    refit_interval: Seconds | None = None


class Calibration(Block):
    quality: QualityCalibration = empty(QualityCalibration)


class Detector(Block):
    id: Slug


def _id_as_block(raw: Any) -> Any:
    return {"id": raw} if isinstance(raw, str) else raw


class Drift(Block):
    """With no detectors, drift is unmeasured."""

    detectors: tuple[
        Annotated[Detector, BeforeValidator(_id_as_block, json_schema_input_type=str | Detector)],
        ...,
    ] = ()


class Pacing(Block):
    """Lowers the daemon's sampling rate so that a cap lasts the whole day."""

    enabled: bool | None = None
    min_rate: PositiveShare | None = None


class Backlog(Block):
    """How many accepted requests may wait to be judged."""

    max_requests: Count | None = None


class PassRateAlert(Block):
    """Fires when a pass rate is under `below`. With no `evaluator` it watches each one."""

    below: PositiveShare
    evaluator: Slug | None = None
    window: PositiveSeconds | None = None
    min_n: Count | None = None


class Alerts(Block):
    """A webhook that hears of each episode once."""

    external: Allow
    endpoint_env: EnvName
    format: Literal["json", "slack"] | None = None
    pass_rate: tuple[PassRateAlert, ...] = ()
    cap_used_up: bool | None = None
    evaluator_stopped: bool | None = None
    quiet_after: Seconds | None = None


class OtelExport(Block):
    """Sends outcomes to an OpenTelemetry collector, as events on the judged span."""

    external: Allow
    endpoint_env: EnvName
    headers_env: EnvName | None = None
    reasons: bool | None = None


class Evals(Block):
    """What is judged, and how far the judges are trusted."""

    evaluators: tuple[EvaluatorBlock, ...] = ()
    rubrics: tuple[RubricBlock, ...] = ()
    max_usd_per_day: Usd | None = None
    outcomes: Outcomes = empty(Outcomes)
    annotation_queue: AnnotationQueue = empty(AnnotationQueue)
    validation: Validation = empty(Validation)
    calibration: Calibration = empty(Calibration)
    drift: Drift = empty(Drift)
    pacing: Pacing = empty(Pacing)
    backlog: Backlog = empty(Backlog)
    alerts: Alerts | None = None
    otel_export: OtelExport | None = None


class Shared(Block):
    """A block that also holds the gateway's keys."""

    shared = True

    @classmethod
    def resembles(cls, key: object, value: object) -> bool:
        return is_astray(key, value) or super().resembles(key, value)


class CaptureBlock(Shared):
    """What is kept of the judged text, and for how long."""

    request: bool | None = None
    response: bool | None = None
    reasons: bool | None = None
    ttl: Seconds | None = None
    path: Text | None = None


class Dashboard(Shared):
    """The pages of `serve` and `view`, and the folder that holds the store."""

    enabled: bool | None = None
    state_dir: Text | None = None
    capture: CaptureBlock = empty(CaptureBlock)


class StoreBlock(Block):
    """A PostgreSQL store. It receives bodies, so it is gated like any egress."""

    external: Allow
    url_env: EnvName


class EgressBlock(Block):
    """The only hosts, proxies included, that any gated block may reach."""

    hosts: tuple[Host, ...] | None = None


class Tier(Block):
    """A model whose answers are judged."""

    shared = True

    model: Text
    family: Slug | None = None


def _model_as_block(raw: Any) -> Any:
    return {"model": raw} if isinstance(raw, str) else raw


class Settings(Shared):
    """Venire's configuration."""

    tiers: tuple[
        Annotated[Tier, BeforeValidator(_model_as_block, json_schema_input_type=str | Tier)], ...
    ] = ()
    evals: Evals = empty(Evals)
    dashboard: Dashboard = empty(Dashboard)
    store: StoreBlock | None = None
    egress: EgressBlock = empty(EgressBlock)


HOMES: dict[str, type[Block]] = {
    "at the top level": Settings,
    "under `evals`": Evals,
    "under `dashboard`": Dashboard,
    "under `dashboard.capture`": CaptureBlock,
}
_OURS_ALONE = ("evaluators", "rubrics", "max_usd_per_day", "reasons")


def is_astray(key: object, value: object) -> bool:
    """Taken for the gateway's, a key at the wrong depth would drop a cap or a guard unnoticed."""
    if key in _OURS_ALONE:
        return True
    fields = (home.model_fields.get(str(key)) for home in HOMES.values())
    blocks = [block for field in fields if field for block in blocks_in(field.annotation)]
    written = set(value) if isinstance(value, Mapping) else set()
    return bool(written) and any(written <= block.model_fields.keys() for block in blocks)
