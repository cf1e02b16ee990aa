"""Probes, which need no token, and metrics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from venire.budget import to_usd
from venire.service.context import CurrentService, ServiceContext
from venire.service.http.problems import RETRY_LATER, HttpProblem
from venire.service.http.tokens import needs
from venire.service.queue_state import EvaluatorState

router = APIRouter(tags=["operations"])

_STATES: dict[str, tuple[str, Callable[[EvaluatorState], float]]] = {
    "spend_usd": ("Spent or forfeited today by all processes.", lambda s: to_usd(s.used)),
    "backlog": ("Requests that wait, in the whole store.", lambda s: s.backlog),
    "sample_rate": ("The rate in force, after pacing.", lambda s: s.rate),
    "cap_used_up": ("1 once today's cap is used up.", lambda s: s.cap_used_up),
    "evaluator_stopped": ("1 while it is stopped.", lambda s: bool(s.stopped)),
    "evaluator_stalled": ("1 while requests wait and none gets an outcome.", lambda s: s.stalled),
}


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(service: CurrentService) -> dict[str, str]:
    """It can take requests in. A provider's outage does not change that."""
    if service.draining:
        raise HttpProblem(503, "draining", "The daemon is stopping.", headers=RETRY_LATER)
    if not service.store_is_up:
        raise HttpProblem(
            503, "store_unavailable", "The store is unavailable.", headers=RETRY_LATER
        )
    return {"status": "ready"}


@router.get("/metrics", dependencies=[needs("read")], response_class=Response)
async def metrics(service: CurrentService) -> Response:
    """In Prometheus's text format. It answers even while the store is unavailable."""
    text = generate_latest(service.metrics.registry) + generate_latest(_Gauges(service))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Gauges:
    service: ServiceContext

    def collect(self) -> Iterator[GaugeMetricFamily]:
        service, plan = self.service, self.service.config.plan
        for name, (meaning, read) in _STATES.items():
            yield _family(name, meaning, {id: read(s) for id, s in service.evaluators.items()})
        caps = {each.id: to_usd(each.cap) for each in plan.evaluators if each.cap is not None}
        yield _family("cap_usd", "The daily cap.", caps)
        if plan.total_cap is not None:
            yield GaugeMetricFamily("venire_total_cap_usd", "Over all.", to_usd(plan.total_cap))
        yield GaugeMetricFamily("venire_store_up", "1 if it answers.", service.store_is_up)


def _family(name: str, meaning: str, values: dict[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"venire_{name}", meaning, labels=["evaluator"])
    for evaluator, value in values.items():
        family.add_metric([evaluator], value)
    return family
