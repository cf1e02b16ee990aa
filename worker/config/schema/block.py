"""The base classes of every block of keys."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

from venire.config.problems import nearest
from venire.config.schema.values import Allow

# Stands in for a key with no value, and fails its validation. If such a key counted as absent,
# an empty `endpoint_env:` would call the vendor, and an empty cap would be no cap.
NO_VALUE = object()


class Block(BaseModel):
    """A key declares its default here. It is None only if it has none, or one that varies."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    # A block that is shared with the gateway ignores unknown keys, unless they look like ours.
    shared: ClassVar[bool] = False

    @classmethod
    def resembles(cls, key: object, value: object) -> bool:
        """Whether an unknown key was probably meant as one of ours."""
        match = nearest(str(key), cls.model_fields, 0.8)
        return match is not None and abs(len(match) - len(str(key))) <= 1

    def given(self, key: str) -> bool:
        """Whether the key was written, and not left to its default."""
        return key in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _select_keys(cls, raw: Any) -> Any:
        if not isinstance(raw, Mapping):
            return raw
        fields, written = cls.model_fields, {}
        for key, value in raw.items():
            if key not in fields and cls.shared and not cls.resembles(key, value):
                continue
            if value is not None:
                written[key] = value
            elif key not in fields or not _may_be_empty(fields[key]):
                written[key] = NO_VALUE
        return written


class Gated(Block):
    """A block that sends data out. `Settings.egress_for` gives an `Egress` to no other kind."""

    external: Allow


def _may_be_empty(field: FieldInfo) -> bool:
    return field.default == () or field.default_factory is not None


def empty(block: type[Block]) -> Any:
    """The default of a block that may be left out. Calling the class would build its validator."""
    return Field(default_factory=lambda: block.model_construct())


def blocks_in(annotation: Any) -> Iterator[type[Block]]:
    if isinstance(annotation, type) and issubclass(annotation, Block):
        yield annotation
    for argument in get_args(annotation):
        yield from blocks_in(argument)
