"""The keys of `evals.evaluators` and `evals.rubrics`."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from venire.config.schema.block import Block, Gated, empty
from venire.config.schema.values import (
    Allow,
    Categories,
    Count,
    Criteria,
    EnvName,
    Examples,
    JsonObject,
    Level,
    MetadataValues,
    Names,
    Patterns,
    PositiveSeconds,
    Project,
    Region,
    Samples,
    Share,
    Slug,
    SwitchOrNames,
    Text,
    Usd,
    duration,
)
from venire.judges import Unit
from venire.judges.methods.base import Reasons
from venire.transports.providers import ProviderName
from venire.transports.types import Cloud

MethodName = Literal[
    "pointwise-bool", "reference", "pairwise", "pointwise-rubric", "checklist", "classify", "claims"
]


class PriceBlock(Block):
    """USD for a million tokens. Overrides the bundled table."""

    input_per_mtok: Usd
    output_per_mtok: Usd


class RubricRef(Block):
    """A built-in rubric, or an entry of `evals.rubrics`."""

    id: Slug


class RubricBlock(Block):
    """A scale of described levels. A score of `threshold` or more passes."""

    id: Slug
    criteria: Text
    levels: Annotated[dict[Level, Text], Field(min_length=2)]
    threshold: Level
    needs: tuple[Literal["prompt", "context"], ...] | None = None

    @field_validator("threshold")
    @classmethod
    def _within_levels(cls, threshold: int, info: ValidationInfo) -> int:
        levels = info.data.get("levels")
        if levels and not min(levels) < threshold <= max(levels):
            raise ValueError(
                "A rubric's threshold is the lowest score that passes, so it must be above "
                f"{min(levels)} and at most {max(levels)}, not {threshold}."
            )
        return threshold


class Truncation(Block):
    """Judge a longer record cut to this length, and mark its outcome."""

    max_chars: Count


class SeatBlock(Block):
    """The keys that a model and a sidecar have in common."""

    price: PriceBlock | None = None
    timeout: PositiveSeconds = duration("60s")
    rpm: Count | None = None
    tpm: Count | None = None
    api_key_env: EnvName | None = None
    family: Slug | None = None
    same_family: Allow | None = None
    context_tokens: Count | None = None


class ModelBlock(SeatBlock):
    model: Text | None = None
    base_model: Text | None = None
    auth: Literal["none", Cloud] | None = None
    endpoint_env: EnvName | None = None
    provider: ProviderName | None = None
    max_output_tokens: Count | None = None
    options: JsonObject | None = None
    region: Region | None = None
    project: Project | None = None
    workspace_id: Slug | None = None
    headers_env: EnvName | None = None
    service_tier: Literal["flex"] | None = None


class Member(ModelBlock):
    """One seat of a panel: a `model`, or a `sidecar_endpoint_env`."""

    sidecar_endpoint_env: EnvName | None = None


class PanelBlock(Block):
    """A majority of three or more seats, from two or more families."""

    members: tuple[Member, ...]
    rule: Literal["majority"] = "majority"  # the gateway's key; there is no other rule
    method: MethodName = "pointwise-bool"
    early_stop: bool = False


class Question(Block):
    """What a judge is asked, and how often."""

    criteria: Criteria | None = None
    rubric: RubricRef | None = None
    self_consistency_k: Samples = 1
    truncation: Truncation | None = None


class JudgeBlock(Question, ModelBlock, Gated):
    """A model, or a panel of them, that grades each sampled record."""

    method: Literal[MethodName, "panel"] = "pointwise-bool"
    prompt: Text | None = None
    examples: Examples | None = None
    yes_fails: SwitchOrNames = False
    categories: Categories | None = None
    passes: Names | None = None
    threshold: Share = 1
    reason: Reasons = "always"
    panel: PanelBlock | None = None


class Sidecar(SeatBlock, Gated):
    endpoint_env: EnvName
    model: Text | None = None


class ScorerBlock(Sidecar):
    """A service of your own that returns a score from 0 to 1."""

    threshold: Share = 0.5
    truncation: Truncation | None = None


class SidecarJudgeBlock(Question, Sidecar):
    """A judge that you serve yourself."""

    method: Literal["pointwise-rubric", "pairwise", "reference"]


class Grader(Block):
    """Whatever gives a verdict. With no judge or sidecar, it is a code check."""

    id: Slug
    use: Text | None = None
    params: JsonObject | None = None
    judge: JudgeBlock | None = None
    sidecar: ScorerBlock | None = None
    sidecar_judge: SidecarJudgeBlock | None = None

    @property
    def name(self) -> str:
        """The name that a built-in judge or a check is looked up by."""
        return self.use or self.id


class StageBlock(Grader):
    """One stage of a cascade. What it does not settle goes on to the next."""

    settles: Names | None = None
    min_margin: Share = 0
    agrees_with: Slug | None = None


class CascadeBlock(Block):
    """Cheap stages first, and costlier ones only for what those leave open."""

    stages: Annotated[tuple[StageBlock, ...], Field(min_length=2)]


class WhereBlock(Block):
    """Only records that match every key are eligible. Patterns may hold `*`."""

    model: Patterns | None = None
    tags: Patterns | None = None
    name: Patterns | None = None
    step: Literal["answer", "any"] | None = None
    agent: Patterns | None = None
    tool: Patterns | None = None
    metadata: dict[Text, MetadataValues] | None = None


class EvaluatorBlock(Grader):
    """One question, asked of a share of the traffic."""

    sample_rate: Share
    max_usd_per_day: Usd | None = None
    metric: Slug | None = None
    user_satisfaction: bool | None = None
    unit: Unit = "call"
    idle: PositiveSeconds = duration("30m")
    where: WhereBlock = empty(WhereBlock)
    cascade: CascadeBlock | None = None

    @property
    def graders(self) -> list[Grader]:
        return [self, *(self.cascade.stages if self.cascade else ())]

    @property
    def ids(self) -> list[str]:
        """Its own id, and that of each criterion if it is a checklist."""
        criteria = self.judge.criteria if self.judge else None
        names = criteria if isinstance(criteria, dict) else ()
        return [self.id, *(f"{self.id}/{name}" for name in names)]
