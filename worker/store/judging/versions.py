"""What each version of a judge was asked. An `eval_ver` is only a hash of that."""

from collections.abc import Iterable, Sequence
from typing import Self

import msgspec

from venire.judges.cascades import parts_of
from venire.judges.model_judge import ModelJudge
from venire.plan import Evaluator
from venire.store.db.database import Database
from venire.store.db.text import as_json


class Description(msgspec.Struct, frozen=True):
    method: str
    criteria: str
    meanings: dict[str, str]  # of each level or category
    passes: list[str]  # of those
    models: list[str]
    unit: str
    examples: int  # only their number, since they may quote the traffic

    @classmethod
    def of(cls, evaluator: Evaluator) -> Self | None:
        """None for a code check. Of a cascade, the last stage that asks a model."""
        judge, scale = evaluator.judge, evaluator.judge.scale
        if not (asked := [it.method for it in parts_of(judge) if isinstance(it, ModelJudge)]):
            return None
        options = scale.options if (scale.levels or scale.choices) and not scale.is_pair else ()
        return cls(
            method=str(asked[-1].terms["method"]),
            criteria=str(asked[-1].terms.get("criteria") or ""),
            meanings={str(it.value): it.meaning for it in options},
            passes=[str(it.value) for it in options if scale.passes(it.value)],
            models=[seat.model for seat in judge.seats],
            unit=evaluator.unit,
            examples=len(asked[-1].examples),
        )


def save_versions(db: Database, evaluators: Iterable[Evaluator]) -> None:
    rows = [(it.id, it.version, as_json(d)) for it in evaluators if (d := Description.of(it))]
    db.insert("INSERT INTO versions VALUES {values} ON CONFLICT DO NOTHING", rows)


def known_descriptions(
    db: Database, configured: Iterable[Evaluator], names: Sequence[str]
) -> dict[tuple[str, str], Description]:
    """Of these evaluators, by id and version."""
    rows = db.find("SELECT evaluator, eval_ver, description FROM versions WHERE evaluator", names)
    stored = {
        (name, version): msgspec.json.decode(it, type=Description) for name, version, it in rows
    }
    own = (it for it in configured if it.id in names)
    return stored | {(it.id, it.version): d for it in own if (d := Description.of(it))}
