"""What routes and chores know of the running service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Self
from uuid import uuid4

from fastapi import Depends, Request

from venire.config import Config
from venire.pipeline import Options
from venire.service.http.problems import HttpProblem, draining
from venire.service.http.tokens import Tokens
from venire.service.ingest.intake import Intake
from venire.service.metrics import Metrics
from venire.service.workers.queue_state import EvaluatorState
from venire.store import Store

__all__ = ["CurrentService", "EvaluatorState", "Service"]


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
    store_is_up: bool = True
    metrics: Metrics = field(default_factory=Metrics)
    intake: Intake | None = None  # None unless it judges

    def __post_init__(self) -> None:
        self.clock = self.options.clock
        self.environ = self.options.environ
        self.started = self.clock.time()

    def open_intake(self) -> Intake:
        if self.intake is None:
            raise HttpProblem(404, "feature_absent", "Nothing is judged here. Run `venire serve`.")
        if self.draining:
            raise draining()
        return self.intake

    @classmethod
    @contextmanager
    def open(cls, config: Config, options: Options, *, create: bool = True) -> Iterator[Self]:
        """This needs no provider's key, and judges nothing by itself."""
        with (
            Store(config.plan.store, options.clock, create=create) as store,
            Store(config.plan.store, options.clock) as reader,
        ):
            for each in (store, reader):
                each.hide_text_after(config.plan.capture.ttl)
            yield cls(config, options, Tokens(options.environ, config.state_dir), store, reader)


async def _current(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_current)]
