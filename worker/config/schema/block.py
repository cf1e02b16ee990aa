"""The base of every block of keys, and how one that is partly wrong is still examined.

A faulty configuration is validated a second time to salvage it. A salvaged block lacks its faulty
values, and reading one raises `Reported`. So a rule that needs such a value is skipped, and every
other rule still runs: all faults are found at once, and none is an echo of another.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo

from venire.config.problems import Reported, nearest

_T = TypeVar("_T")

# Fails every key's check. Taken as absent, an empty `endpoint_env:` or cap would fail open.
NO_VALUE = object()

rule = suppress(Reported)


def attempt(action: Callable[..., _T], *arguments: object) -> _T | None:
    with rule:
        return action(*arguments)
    return None


class Block(BaseModel):
    """An absent key is None, or an empty block or list. Whoever reads it applies its default."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    # A block that is shared with the gateway ignores other keys, unless they look like ours.
    shared: ClassVar[bool] = False

    @classmethod
    def salvage(cls, raw: object) -> Self:
        return cls.model_validate(raw, context={"salvage": True})

    @classmethod
    def resembles(cls, key: object, value: object) -> bool:
        match = nearest(str(key), cls.model_fields, 0.8)
        return match is not None and abs(len(match) - len(str(key))) <= 1

    def given(self, key: str) -> bool:
        """Whether the key was written, be its value good or not."""
        if not vars(self):  # what was written is no block at all
            raise Reported
        return key in self.model_fields_set

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, raw: Any, check: Callable[[Any], Self], info: ValidationInfo) -> Self:
        if not isinstance(raw, Mapping):
            return cls._lacking(set(cls.model_fields), {}) if info.context else check(raw)
        fields, written = cls.model_fields, {}
        for key, value in raw.items():
            if key not in fields and cls.shared and not cls.resembles(key, value):
                continue
            if value is not None:
                written[key] = value
            elif key not in fields or not _may_be_empty(fields[key]):
                written[key] = NO_VALUE
        return cls._salvaged(written, info.context) if info.context else check(written)

    @classmethod
    def _salvaged(cls, written: Mapping[Any, Any], context: object) -> Self:
        fields, good = cls.model_fields, {}
        for key in written.keys() & fields.keys():
            with suppress(ValidationError):
                good[key] = _adapter(cls, key).validate_python(written[key], context=context)
        meant = {key if key in fields else nearest(str(key), fields) for key in written}
        lost = {key for key, field in fields.items() if key in meant or field.is_required()}
        return cls._lacking(lost - good.keys(), good)

    @classmethod
    def _lacking(cls, lost: set[str], good: dict[str, Any]) -> Self:
        block = cls.model_construct(lost | good.keys(), **good)
        for key in lost:
            vars(block).pop(key, None)
        return block

    if not TYPE_CHECKING:  # or the type checker would accept any attribute

        def __getattr__(self, name):
            if name in type(self).model_fields:
                raise Reported
            return super().__getattr__(name)


def _may_be_empty(field: FieldInfo) -> bool:
    return field.default == () or field.default_factory is not None


@cache
def _adapter(block: type[Block], key: str) -> TypeAdapter[Any]:
    return TypeAdapter(block.model_fields[key].rebuild_annotation())


def empty(block: type[Block]) -> Any:
    """The default of a block that may be left out. Calling the class would build its validator."""
    return Field(default_factory=lambda: block.model_construct())


def blocks_in(annotation: Any) -> Iterator[type[Block]]:
    if isinstance(annotation, type) and issubclass(annotation, Block):
        yield annotation
    for argument in get_args(annotation):
        yield from blocks_in(argument)
