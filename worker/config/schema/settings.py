"""The keys of the file, other than those of an evaluator."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from venire.budget.pacing import MIN_RATE
from venire.config.schema.block import Block, Gated, blocks_in, empty
from venire.config.schema.evaluators import EvaluatorBlock, RubricBlock
from venire.config.schema.redaction import Redact
from venire.config.schema.tracing_tools import SinkBlock, SourceBlock
from venire.config.schema.values import (
    CalibrationRows,
    Count,
    EnvName,
    Host,
    Kappa,
    PositiveSeconds,
    PositiveShare,
    Probability,
    Seconds,
    Share,
    Slug,
    Text,
    Usd,
    duration,
)
from venire.core import SetupError
from venire.transports import Egress

GoldSource = Literal["outcomes", "feedback"]
_Interval = Annotated[Seconds, AfterValidator(lambda seconds: seconds or 24 * 3600)]  # 0s is 24h


class Outcomes(Block):
    """The routes that take outcomes in, and how long outcomes are kept."""

    api_enabled: bool = False
    otel_ingest: bool = False
    retention: Seconds = 0  # for ever


class AnnotationQueue(Block):
    """The route that hands out rows to label."""

    enabled: bool = False


class AutoValidate(Block):
    """Validation that the daemon runs by itself."""

    enabled: bool = False
    interval: _Interval = duration("24h")
    new_labels_threshold: Count = 25


class Validation(Block):
    """What human labels must show before a judge's outcomes count as measured."""

    min_kappa: Kappa = 0.5
    require_iaa: bool = False
    gold_sources: Annotated[tuple[GoldSource, ...], Field(min_length=1)] = ("outcomes",)
    selective_risk: Probability = 0.05
    min_labels: Count = 50
    min_labels_per_class: Count = 10
    max_flip_rate: Share = 0.3
    auto_validate: AutoValidate = empty(AutoValidate)


class QualityCalibration(Block):
    """Turns raw scores into probabilities, for each metric and judged model."""

    enabled: bool = False
    confidence: Probability | None = None
    min_n: CalibrationRows = 50
    refit_interval: Seconds | None = None


class Calibration(Block):
    quality: QualityCalibration = empty(QualityCalibration)


class Detector(Block):
    id: Slug


def _or_just(key: str, block: type[Block]) -> BeforeValidator:
    """Lets a block be written as the value of its main key alone."""
    return BeforeValidator(
        lambda raw: {key: raw} if isinstance(raw, str) else raw, json_schema_input_type=str | block
    )


class Drift(Block):
    """With no detectors, drift is unmeasured."""

    detectors: tuple[Annotated[Detector, _or_just("id", Detector)], ...] = ()


class Pacing(Block):
    """Lowers the daemon's sampling rate so that a cap lasts the whole day."""

    enabled: bool = True
    min_rate: PositiveShare = MIN_RATE


class Backlog(Block):
    """How many accepted requests may wait to be judged."""

    max_requests: Count = 100_000


class PassRateAlert(Block):
    """Fires when a pass rate is under `below`. With no `evaluator` it watches each one."""

    below: PositiveShare
    evaluator: Slug | None = None
    window: PositiveSeconds = duration("1h")
    min_n: Count = 50


class Alerts(Gated):
    """A webhook that is told once of each incident."""

    endpoint_env: EnvName
    format: Literal["json", "slack"] = "json"
    pass_rate: tuple[PassRateAlert, ...] = ()
    cap_used_up: bool = True
    evaluator_stopped: bool = True
    quiet_after: Seconds | None = None


class OtelExport(Gated):
    """Sends outcomes to an OpenTelemetry collector, as events on the judged span."""

    endpoint_env: EnvName
    headers_env: EnvName | None = None
    reasons: bool = False


class Evals(Block):
    """What is judged, and how far the judges are trusted."""

    evaluators: tuple[EvaluatorBlock, ...] = ()
    rubrics: tuple[RubricBlock, ...] = ()
    max_usd_per_day: Usd | None = None
    redact: Redact = None
    outcomes: Outcomes = empty(Outcomes)
    annotation_queue: AnnotationQueue = empty(AnnotationQueue)
    validation: Validation = empty(Validation)
    calibration: Calibration = empty(Calibration)
    drift: Drift = empty(Drift)
    pacing: Pacing = empty(Pacing)
    backlog: Backlog = empty(Backlog)
    alerts: Alerts | None = None
    otel_export: OtelExport | None = None
    sources: tuple[SourceBlock, ...] = ()
    sinks: tuple[SinkBlock, ...] = ()


class Shared(Block):
    """A block that also holds the gateway's keys."""

    shared = True

    @classmethod
    def resembles(cls, key: object, value: object) -> bool:
        return _is_misplaced(key, value) or super().resembles(key, value)


class CaptureBlock(Shared):
    """What is kept of the judged text, and for how long."""

    request: bool = False
    response: bool = False
    reasons: bool = True
    ttl: Seconds = duration("720h")
    path: Text | None = None  # the gateway's key; it only draws a warning

    @property
    def stated_ttl(self) -> float | None:
        """None if unset, so that a command that only reads keeps to the store's own last `ttl`."""
        return self.ttl if self.given("ttl") else None


class Dashboard(Shared):
    """The pages of `serve` and `view`, and the folder that holds the store."""

    enabled: bool = True
    state_dir: Text = ".venire"
    capture: CaptureBlock = empty(CaptureBlock)


class StoreBlock(Gated):
    """A PostgreSQL store. It receives bodies, so it is gated like any egress."""

    url_env: EnvName


class EgressBlock(Block):
    """The only hosts, proxies included, that any gated block may reach."""

    hosts: tuple[Host, ...] | None = None


class Tier(Block):
    """A model whose answers are judged."""

    shared = True

    model: Text
    family: Slug | None = None

    @classmethod
    def resembles(cls, key: object, value: object) -> bool:
        return key == "redact" or super().resembles(key, value)


class Settings(Shared):
    """Venire's configuration."""

    tiers: tuple[Annotated[Tier, _or_just("model", Tier)], ...] = ()
    evals: Evals = empty(Evals)
    dashboard: Dashboard = empty(Dashboard)
    store: StoreBlock | None = None
    egress: EgressBlock = empty(EgressBlock)

    def egress_for(self, block: Gated) -> Egress:
        """The only permission to send records: the block's own `external`, and `egress.hosts`."""
        if not isinstance(block, Gated):
            raise SetupError(f"{type(block).__name__} has no `external` key, so it cannot connect.")
        hosts = self.egress.hosts
        return Egress(block.external, None if hosts is None else frozenset(hosts))


SECTIONS: dict[str, type[Block]] = {
    "at the top level": Settings,
    "under `evals`": Evals,
    "under `dashboard`": Dashboard,
    "under `dashboard.capture`": CaptureBlock,
}
_ONLY_OURS = ("evaluators", "rubrics", "max_usd_per_day", "reasons", "redact")


def _is_misplaced(key: object, value: object) -> bool:
    """Whether this is our key at the wrong depth. Ignoring it could silently drop a cap."""
    if key in _ONLY_OURS:
        return True
    fields = (section.model_fields.get(str(key)) for section in SECTIONS.values())
    blocks = [block for field in fields if field for block in blocks_in(field.annotation)]
    written = set(value) if isinstance(value, Mapping) else set()
    return bool(written) and any(written <= block.model_fields.keys() for block in blocks)
