"""What this process counts, for Prometheus."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from venire.outcome import Outcome

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Records that came in.", "door", "result")
        self.rejected = self._counter("rejected", "Bodies turned away whole.", "door", "code")
        self.closed = self._counter("connections_closed", "Idle connections closed.", "cause")
        self.sampled = self._counter(
            "sampled", "Records in the full sample.", "evaluator", "result"
        )
        self._outcomes = self._counter("outcomes", "Outcomes.", "evaluator", "status", "cause")
        self._verdicts = self._counter("verdicts", "Scored outcomes.", "evaluator", "verdict")
        self.open_units = Gauge(
            "venire_open_units", "Traces and sessions that the store holds.", registry=self.registry
        )
        self.reload_refused = Gauge(
            "venire_reload_refused", "1 if the last reload was refused.", registry=self.registry
        )
        self.latency = Histogram(
            "venire_latency_seconds",
            "From a request's acceptance to its stored outcome.",
            ["evaluator"],
            buckets=_SECONDS,
            registry=self.registry,
        )

    def count(self, outcomes: list[Outcome]) -> None:
        kinds: dict[tuple[str, str, str, str], int] = {}
        for o in outcomes:
            verdict = o.choice or {True: "pass", False: "fail", None: ""}[o.passed]
            kind = o.evaluator, o.status, o.cause or "", verdict
            kinds[kind] = kinds.get(kind, 0) + 1
        for (evaluator, status, cause, verdict), count in kinds.items():
            self._outcomes.labels(evaluator, status, cause).inc(count)
            if verdict:
                self._verdicts.labels(evaluator, verdict).inc(count)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"venire_{name}", meaning, labels, registry=self.registry)
