"""The judge version that labels are held against, and what a label means to it."""

from dataclasses import dataclass
from typing import Any, Self, cast

from venire.config.settings import Validation
from venire.judges import RUBRICS
from venire.judges.protocol import Kind
from venire.judges.stages import Cascade
from venire.plan import Evaluator


@dataclass(frozen=True, slots=True)
class Subject:
    """The first three fields are enough for pass/fail labels on a version no longer configured."""

    evaluator: str
    version: str
    metric: str
    kind: Kind = "bool"
    levels: tuple[int, ...] = ()  # of a rubric
    threshold: int | None = None  # its lowest level that passes
    criteria: str | None = None

    @classmethod
    def of(cls, evaluator: Evaluator) -> Self:
        judge = evaluator.judge
        last = judge.stages[-1].judge if isinstance(judge, Cascade) else judge
        terms = cast(dict[str, Any], last.identity).get("method", {})
        levels = tuple(sorted(map(int, terms.get("levels", ()))))
        names = evaluator.id, evaluator.version, evaluator.metric
        threshold = terms["threshold"] if levels else None
        return cls(*names, judge.kind, levels, threshold, terms.get("criteria"))

    def gold_sources(self, settings: Validation) -> tuple[str, ...]:
        """End users' feedback says only whether they were satisfied."""
        asks_that = (
            "satisf" in self.metric.lower()
            or self.criteria == RUBRICS["user-satisfaction"].criteria
        )
        allowed = settings.gold_sources or ("outcomes",)
        return tuple(source for source in allowed if source != "feedback" or asks_that)
