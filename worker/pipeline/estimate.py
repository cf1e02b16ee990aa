"""What a run would cost, found without a key or a connection."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import msgspec

from venire.budget import Nanos, Price, to_usd
from venire.budget.ledger import day_of
from venire.judges import Verdict
from venire.pipeline.admission import replay
from venire.pipeline.survey import Input, Share, Survey
from venire.pipeline.work import Job, Options, Step
from venire.pipeline.worksheet import Worksheet
from venire.plan import Evaluator, Plan
from venire.sources import Unreadable
from venire.store import Store
from venire.store.ledger import spend_by_day
from venire.transports import Call, Usage

BYTES_PER_TOKEN = 4
LIKELY_OUTPUT_TOKENS = 60
_CHUNK = 256


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    sampled: int
    judged_earlier: int
    refused: int
    calls: int  # if every judgment is settled by its first votes
    most_calls: int
    input_tokens: int
    output_tokens: int
    likely_usd: float
    worst_usd: float  # every call that could be needed, at its bound, with no retry
    cap_left_usd: float | None


class Estimate(msgspec.Struct, frozen=True, kw_only=True):
    read: int
    unreadable: int
    unreadable_lines: list[Unreadable]
    skipped: dict[str, int]
    evaluators: dict[str, Forecast]


@dataclass(slots=True)
class _Sums:
    refused: int = 0
    calls: int = 0
    most_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    likely: Nanos = 0
    worst: Nanos = 0

    def add(self, call: Call, price: Price, now: float, *, certain: bool) -> None:
        self.most_calls += 1
        self.worst += price.worst(call.input_bound(), call.seat.max_output_tokens, now)
        if certain:
            size = len(call.text.encode()) + len(call.instructions.encoded)
            output = min(LIKELY_OUTPUT_TOKENS, call.seat.max_output_tokens)
            usage = Usage(size // BYTES_PER_TOKEN, output)
            self.calls += 1
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.likely += price.cost(usage, now)


class Estimator:
    def __init__(
        self, plan: Plan, store: Store | None, worksheet: Worksheet, options: Options
    ) -> None:
        self._plan = plan
        self._store = store
        self._worksheet = worksheet
        self._options = options
        self._now = options.clock.time()

    def estimate(self, items: Iterable[Input]) -> Estimate:
        survey = Survey(self._plan.evaluators, self._store, self._worksheet)
        survey.read(items)
        return Estimate(
            read=survey.records + survey.skipped.total(),
            unreadable=survey.unreadable,
            unreadable_lines=survey.unreadable_shown,
            skipped=dict(survey.skipped),
            evaluators={share.evaluator.id: self._forecast(share) for share in survey.shares},
        )

    def _forecast(self, share: Share) -> Forecast:
        evaluator, sums = share.evaluator, _Sums(refused=share.bodiless)
        works = self._worksheet.waiting(evaluator.id)
        while jobs := [Job(evaluator.judge, work) for work in islice(works, _CHUNK)]:
            for job, step in zip(jobs, self._next_steps(evaluator, jobs), strict=True):
                self._add(sums, evaluator, job, step)
        left = self._cap_left(evaluator)
        return Forecast(
            sampled=share.kept + share.waiting + share.bodiless,
            judged_earlier=share.kept,
            refused=sums.refused,
            calls=sums.calls,
            most_calls=sums.most_calls,
            input_tokens=sums.input_tokens,
            output_tokens=sums.output_tokens,
            likely_usd=to_usd(sums.likely),
            worst_usd=to_usd(sums.worst),
            cap_left_usd=None if left is None else to_usd(left),
        )

    def _next_steps(self, evaluator: Evaluator, jobs: list[Job]) -> list[Step]:
        if self._store is None:
            return [job.first_step for job in jobs]
        with self._store.reading() as db:
            return replay(db, evaluator.judge, jobs, retry_failed=self._options.retry_failed)

    def _add(self, sums: _Sums, evaluator: Evaluator, job: Job, step: Step) -> None:
        if isinstance(step, Verdict):
            sums.refused += step.status == "refused"
            return
        first = job.distinct(step)
        for key, ask in job.unvoted().items():
            if self._worksheet.first_asking(key):
                sums.add(ask.call, evaluator.prices[ask.call.seat], self._now, certain=key in first)

    def _cap_left(self, evaluator: Evaluator) -> Nanos | None:
        used: dict[str, Nanos] = {}
        if self._store:
            with self._store.reading() as db:
                today = day_of(db.now)
                used = {day.evaluator: day.used for day in spend_by_day(db, today, today)}
        limits = (
            (evaluator.cap, used.get(evaluator.id, 0)),
            (self._plan.total_cap, sum(used.values())),
            (self._options.run_cap, 0),
        )
        return min((max(0, cap - gone) for cap, gone in limits if cap is not None), default=None)
