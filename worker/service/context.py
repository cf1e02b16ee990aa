"""The state that routes, workers and background tasks share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Self
from uuid import uuid4

from fastapi import Depends, Request

from venire.config import Config
from venire.pipeline import Options
from venire.pipeline.redacting import RedactionStep
from venire.service.http.tokens import Tokens
from venire.service.losses import Losses
from venire.service.metrics import Metrics
from venire.service.queue_state import EvaluatorState, QueueState
from venire.store import Store
from venire.store.judging.stream import StreamCounts


@dataclass(eq=False)
class ServiceContext:
    """One for each process of `venire serve` or `venire view`."""

    # A reload replaces these three, so do not keep a copy.
    config: Config
    options: Options
    tokens: Tokens
    store: Store  # shared with the pipeline: for writes and quick reads
    reader: Store  # a second connection, for reads that may take long
    owner: str = field(default_factory=lambda: uuid4().hex)  # this process's id in the store
    metrics: Metrics = field(default_factory=Metrics)
    # Both are empty under `venire view`. Only an evaluator with a `sample_rate` has a queue.
    evaluators: dict[str, EvaluatorState] = field(default_factory=dict)
    queues: dict[str, QueueState] = field(default_factory=dict)
    last_intake: float | None = None  # when any process last received a request, sampled or not
    had_intake: bool = False  # this process received one since its last heartbeat
    unsaved: StreamCounts = field(default_factory=StreamCounts)  # the next heartbeat saves them
    draining: bool = False
    store_is_up: bool = True

    def __post_init__(self) -> None:
        self.clock = self.options.clock
        self.losses = Losses(self.metrics)
        self.started = self.clock.time()

    @property
    def environ(self) -> Mapping[str, str]:
        return self.options.environ

    @property
    def max_backlog(self) -> int:
        return self.config.settings.evals.backlog.max_requests

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.clock.time(), UTC)

    @cached_property
    def redact(self) -> RedactionStep:
        return RedactionStep(self.config.plan.evaluators, self.store)

    @classmethod
    @contextmanager
    def open(cls, config: Config, options: Options, *, create: bool = True) -> Iterator[Self]:
        """Open the store and read the tokens. No provider's key is needed."""
        with (
            Store(config.plan.store, options.clock, create=create) as store,
            Store(config.plan.store, options.clock) as reader,
        ):
            for each in (store, reader):
                each.hide_text_after(config.plan.capture.ttl)
            yield cls(config, options, Tokens(options.environ, config.state_dir), store, reader)


async def _current(request: Request) -> ServiceContext:
    service: ServiceContext = request.app.state.service
    return service


CurrentService = Annotated[ServiceContext, Depends(_current)]
