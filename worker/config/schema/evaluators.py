"""The keys of `evals.evaluators` and `evals.rubrics`."""

from typing import Annotated, Literal

from pydantic import Field

from venire.config.schema.block import Block, empty
from venire.config.schema.values import (
    Allow,
    Count,
    EnvName,
    JsonObject,
    Level,
    Patterns,
    PositiveSeconds,
    Samples,
    Share,
    Slug,
    Text,
    Usd,
    Verdicts,
)
from venire.transports.providers import ProviderName

SeatMethod = Literal["pointwise-bool", "pointwise-rubric", "pairwise", "reference"]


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


class Truncation(Block):
    """Judge a longer record cut to this length, and mark its outcome."""

    max_chars: Count


class Service(Block):
    """The keys that a model and a sidecar have in common."""

    price: PriceBlock | None = None
    timeout: PositiveSeconds | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    api_key_env: EnvName | None = None
    family: Slug | None = None
    same_family: Allow | None = None
    context_tokens: Count | None = None


class SeatBlock(Service):
    model: Text | None = None
    auth: Literal["none"] | None = None
    endpoint_env: EnvName | None = None
    provider: ProviderName | None = None
    max_output_tokens: Count | None = None
    options: JsonObject | None = None


class Member(SeatBlock):
    """One seat of a panel: a `model`, or a `sidecar_endpoint_env`."""

    sidecar_endpoint_env: EnvName | None = None


class PanelBlock(Block):
    """A majority of three or more seats, from two or more families."""

    members: tuple[Member, ...]
    rule: Literal["majority"] | None = None
    method: SeatMethod | None = None
    early_stop: bool | None = None


class Question(Block):
    """What a judge is asked, and how often."""

    criteria: Text | None = None
    rubric: RubricRef | None = None
    self_consistency_k: Samples | None = None
    truncation: Truncation | None = None


class JudgeBlock(Question, SeatBlock):
    """A model, or a panel of them, that grades each sampled record."""

    external: Allow
    method: Literal[SeatMethod, "panel"] | None = None
    panel: PanelBlock | None = None


class Sidecar(Service):
    external: Allow
    endpoint_env: EnvName
    model: Text | None = None


class ScorerBlock(Sidecar):
    """A service of your own that returns a score from 0 to 1."""

    threshold: Share | None = None
    truncation: Truncation | None = None


class SidecarJudgeBlock(Question, Sidecar):
    """A judge that you serve yourself."""

    method: Literal["pointwise-rubric", "pairwise", "reference"]


class Grader(Block):
    """Whatever gives a verdict. With no judge or sidecar, it is a code check."""

    use: Text | None = None
    params: JsonObject | None = None
    judge: JudgeBlock | None = None
    sidecar: ScorerBlock | None = None
    sidecar_judge: SidecarJudgeBlock | None = None


class StageBlock(Grader):
    """One stage of a cascade. What it does not settle goes on to the next."""

    id: Slug
    settles: Verdicts | None = None
    min_margin: Share | None = None


class CascadeBlock(Block):
    """Cheap stages first, and dearer ones only for what those leave open."""

    stages: Annotated[tuple[StageBlock, ...], Field(min_length=2)]


class WhereBlock(Block):
    """Only records that match every key are eligible. Patterns may hold `*`."""

    model: Patterns | None = None
    tags: Patterns | None = None
    name: Patterns | None = None
    step: Literal["answer", "any"] | None = None


class EvaluatorBlock(Grader):
    """One question, asked of a share of the traffic."""

    id: Slug
    sample_rate: Share
    max_usd_per_day: Usd | None = None
    metric: Slug | None = None
    where: WhereBlock = empty(WhereBlock)
    cascade: CascadeBlock | None = None
