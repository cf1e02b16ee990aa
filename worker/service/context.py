"""What routes and chores know of the running service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Self
from uuid import uuid4

from fastapi import Depends, Request

from venire.config import Config
from venire.pipeline import Options
from venire.service.tokens import Tokens
from venire.store import Store


@dataclass(slots=True)
class EvaluatorState:
    """As this process sees it, at most a second or so ago."""

    rate: float  # in force now; under `sample_rate` while it is paced
    stopped: str | None = None  # why; it stays set until a judgment succeeds
    cap_used_up: bool = False
    backlog: int = 0  # in the whole store


@dataclass(eq=False)
class Service:
    config: Config  # a reload replaces it, so read it afresh each time
    options: Options
    tokens: Tokens
    store: Store  # shared with the judging: for writes and quick reads
    reader: Store  # a second connection, for reads that may take long
    owner: str = field(default_factory=lambda: uuid4().hex)  # this process, in the store
    evaluators: dict[str, EvaluatorState] = field(default_factory=dict)  # empty unless it judges
    last_intake: float | None = None  # of any request, sampled or not, by any process
    draining: bool = False

    def __post_init__(self) -> None:
        self.clock = self.options.clock
        self.environ = self.options.environ
        self.started = self.clock.time()

    @classmethod
    @contextmanager
    def open(cls, config: Config, options: Options, *, create: bool = True) -> Iterator[Self]:
        """This needs no provider's key, and judges nothing by itself."""
        with (
            Store(config.plan.store, options.clock, create=create) as store,
            Store(config.plan.store, options.clock) as reader,
        ):
            yield cls(config, options, Tokens(options.environ, config.state_dir), store, reader)


async def _current(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_current)]
