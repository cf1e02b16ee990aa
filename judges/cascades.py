"""A cascade: cheap stages first, and costlier ones only for what those leave open."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from venire.core import SetupError
from venire.judges.checks.base import REDACTED
from venire.judges.protocol import Ask, Ballot, Judge, Slot, Verdict, Vote
from venire.judges.record import Record

# The model answered but gave no verdict. Any other failure is an outage or a bug, and
# passing those on would quietly send all traffic to the costliest stage.
_UNDECIDED = ("unreadable_reply", "truncated", "provider_refusal")


@dataclass(frozen=True)
class Stage:
    """A judge or code check, and which of its verdicts are final."""

    name: str
    judge: Judge
    settles: Collection[str] | None = None  # of pass, fail; or the scale's choices. None is all
    min_margin: float = 0.0  # above 0, a verdict with no margin settles nothing
    agrees_with: str | None = None  # an earlier stage, which must have given the same verdict
    defers: bool = False  # it settles nothing: its verdict is for a later stage to agree with

    def __post_init__(self) -> None:
        if self.settles is not None and not (self.settles and set(self.settles) <= self._choices):
            choices = ", ".join(sorted(self._choices))
            raise SetupError(f"Stage `{self.name}` must settle one or more of: {choices}.")

    @property
    def _choices(self) -> set[str]:
        return set(self.judge.scale.choices or ("pass", "fail"))

    @property
    def rule(self) -> tuple[list[str], float] | tuple[list[str], float, str]:
        settles = [] if self.defers else sorted(set(self.settles or self._choices))
        rule = settles, float(self.min_margin)
        return (*rule, self.agrees_with) if self.agrees_with else rule

    def ends_with(self, verdict: Verdict, other: Verdict | None = None) -> bool:
        """`other` is the verdict of the stage that it must agree with."""
        if verdict.status != "scored":
            if verdict.cause == REDACTED:  # a later stage might overrule what the check would say
                return True
            return verdict.status == "failed" and verdict.cause not in _UNDECIDED
        choice = _choice(verdict)
        if self.defers or (self.agrees_with and (other and _choice(other)) != choice):
            return False
        margin = (verdict.margin or 0.0) if self.judge.seats else 1.0
        return (self.settles is None or choice in self.settles) and margin >= self.min_margin


def _choice(verdict: Verdict) -> str | None:
    if verdict.status != "scored":
        return None
    return verdict.choice or ("pass" if verdict.passed else "fail")


class Cascade:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = tuple(stages)
        self.scale = stages[-1].judge.scale
        self.seats = tuple(dict.fromkeys(seat for stage in stages for seat in stage.judge.seats))
        self.identity = {
            "cascade": [(stage.name, stage.judge.identity) for stage in stages],
            "rules": [stage.rule for stage in stages[:-1]],
        }

    def step(self, record: Record, votes: Mapping[Slot, Vote]) -> Verdict | Sequence[Slot]:
        ballots: list[Ballot] = []
        said: dict[str | None, Verdict] = {}
        for stage in self.stages:
            own = {_at(slot, None): v for slot, v in votes.items() if slot.stage == stage.name}
            result = stage.judge.step(record, own)
            if not isinstance(result, Verdict):
                return [_at(slot, stage.name) for slot in result]
            verdict = said[stage.name] = result
            ballots += [replace(ballot, stage=stage.name) for ballot in verdict.votes]
            if stage.ends_with(verdict, said.get(stage.agrees_with)):
                break
        return replace(verdict, votes=tuple(ballots), stage=stage.name)

    def asks(self, record: Record) -> Mapping[Slot, Ask]:
        asks: dict[Slot, Ask] = {}
        for stage in self.stages:
            # A stage that refuses the record will never be paid for it.
            if stage.judge.seats and not isinstance(stage.judge.step(record, {}), Verdict):
                for slot, ask in stage.judge.asks(record).items():
                    asks[_at(slot, stage.name)] = ask
        return asks


def parts_of(judge: Judge) -> list[Judge]:
    """The judges of a cascade's stages, or else the judge itself."""
    return [stage.judge for stage in judge.stages] if isinstance(judge, Cascade) else [judge]


def _at(slot: Slot, stage: str | None) -> Slot:
    return Slot(slot.model, slot.order, slot.sample, stage)


def cascade(stages: Sequence[Stage]) -> Judge:
    """Try each stage in turn until one settles the record. The last decides all that is left."""
    scales = [stage.judge.scale for stage in stages]
    if len({scale.is_pair for scale in scales}) > 1:
        raise SetupError("Either every stage of a cascade is `pairwise`, or none is.")
    if len({frozenset((it, scale.passes(it)) for it in scale.choices) for scale in scales}) > 1:
        raise SetupError("Where a stage classifies, all must, with one `categories` and `passes`.")
    return Cascade(stages)
