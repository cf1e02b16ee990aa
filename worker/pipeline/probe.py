"""One tiny call to each seat, under the cap, to show that it answers."""

from dataclasses import dataclass, replace

from venire.budget import OverBudget, to_usd
from venire.judges import Record, Slot
from venire.pipeline.halt import Halted
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.work import Job, Options, Work
from venire.plan import Evaluator, Plan
from venire.store import Store

_RECORD = Record(
    "probe",
    prompt="What is 2 + 2?",
    response="It is 4.",
    response_a="It is 4.",
    response_b="It is 5.",
    reference="Four",
    context="2 + 2 = 4",
)


@dataclass(frozen=True, slots=True)
class SeatProbe:
    evaluator: str
    model: str
    ok: bool
    detail: str
    cost_usd: float


async def probe_seats(plan: Plan, options: Options | None = None) -> list[SeatProbe]:
    options = options or Options()
    with Store(plan.store, options.clock) as store:
        async with Pipeline(plan, store, options).running() as pipeline:
            return [
                await _probe(pipeline, evaluator, slot)
                for evaluator in plan.evaluators
                if evaluator.judge.seats and evaluator.sample_rate
                for slot in {
                    ask.call.seat: slot for slot, ask in evaluator.judge.asks(_RECORD).items()
                }.values()
            ]


async def _probe(pipeline: Pipeline, evaluator: Evaluator, slot: Slot) -> SeatProbe:
    job = Job(evaluator.judge, Work(_RECORD, _RECORD.content_hash(), 1))
    ask = evaluator.judge.asks(_RECORD)[slot]
    job.asks, job.keys = {slot: ask}, {slot: ask.call.key()}
    # An executor of its own, so that one seat's bad key does not halt the other seats' probes.
    executor = pipeline.executor(replace(evaluator))
    try:
        await executor.buy(job, [slot])
        vote = job.votes[slot]
        problem = vote.cause and f"{vote.cause}: {vote.reason}"
    except (OverBudget, Halted) as error:
        problem = executor.halt.reason or str(error)
    finally:
        if job.reservation:
            job.reservation.close()
    detail = problem or "answered with a verdict"
    return SeatProbe(evaluator.id, slot.model, not problem, detail, to_usd(job.cost))
