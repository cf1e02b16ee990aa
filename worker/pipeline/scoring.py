"""Scores a finite input: survey it, judge what is left in hash order, and sum up."""

from collections.abc import Iterable

import anyio

from venire.budget import Nanos, to_usd
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.summary import Summary, Tally, Verdicts
from venire.pipeline.survey import Input, Share, Survey
from venire.pipeline.worksheet import Worksheet, WorksheetSource


class Scoring:
    def __init__(self, pipeline: Pipeline, worksheet: Worksheet) -> None:
        self.survey = Survey(pipeline.plan.evaluators, pipeline.store, worksheet)
        self.interrupted = False
        self._pipeline = pipeline
        self._worksheet = worksheet
        self._sources: dict[str, WorksheetSource] = {}

    def read(self, items: Iterable[Input]) -> None:
        self.survey.read(items)

    async def judge(self) -> None:
        """The pipeline must be running."""
        async with anyio.create_task_group() as lanes:
            for share in self._busy_shares():
                evaluator = share.evaluator
                source = WorksheetSource(self._worksheet, evaluator.id)
                self._sources[evaluator.id] = source
                lanes.start_soon(self._pipeline.judge, evaluator, source)

    def interrupt(self) -> None:
        self.interrupted = True
        self._pipeline.halt()

    @property
    def done(self) -> int:
        return sum(source.done for source in self._sources.values())

    @property
    def total(self) -> int:
        return sum(share.waiting for share in self.survey.shares)

    @property
    def spent(self) -> Nanos:
        purses = [self._pipeline.executor(share.evaluator).purse for share in self._busy_shares()]
        return sum(purse.spent + purse.forfeited for purse in purses)

    def summary(self) -> Summary:
        survey = self.survey
        return Summary(
            read=survey.records + survey.skipped.total(),
            unreadable=survey.unreadable,
            unreadable_lines=survey.unreadable_shown,
            skipped=dict(survey.skipped),
            interrupted=self.interrupted,
            evaluators={share.evaluator.id: self._verdicts(share) for share in survey.shares},
        )

    def _busy_shares(self) -> list[Share]:
        return [share for share in self.survey.shares if share.waiting]

    def _verdicts(self, share: Share) -> Verdicts:
        evaluator = share.evaluator
        eligible = self.survey.records - share.skipped.total()
        skipped = dict(share.skipped)
        if repeats := self._worksheet.drop_repeats(evaluator.id):
            skipped["repeated"] = repeats
        left, covers = self._coverage(share)
        tally = Tally(self._worksheet.buckets(evaluator.id, covers))
        executor = self._pipeline.executor(evaluator) if share.waiting else None
        spent, forfeited = (executor.purse.spent, executor.purse.forfeited) if executor else (0, 0)
        return Verdicts(
            eval_ver=evaluator.version,
            eligible=eligible - repeats,
            skipped=skipped,
            sampled=tally.statuses.total() + left,
            scored=tally.statuses["scored"],
            passed=tally.passed,
            abstained=tally.statuses["abstained"],
            failed=tally.statuses["failed"],
            refused=tally.statuses["refused"],
            left=left,
            causes=dict(tally.causes),
            examples=tally.examples,
            flags=dict(tally.flags),
            stages=dict(tally.stages),
            winners=dict(tally.winners),
            flip_rate=tally.flip_rate if evaluator.judge.kind == "pairwise" else None,
            mean_value=tally.mean_value,
            pass_rate=tally.pass_rate,
            interval=tally.interval,
            rate_n=tally.rate_n,
            covers=covers,
            basis=tally.basis,
            judged_earlier=share.kept,
            spent_usd=to_usd(spent + forfeited),
            forfeited_usd=to_usd(forfeited),
            stopped=executor.halt.reason if executor else None,
        )

    def _coverage(self, share: Share) -> tuple[int, float]:
        """The rows left, and the draw at which the judging broke off.

        Verdicts beyond that come from earlier runs over some other input, such as the first
        hours of this one, and would tilt the pass rate.
        """
        name, rate = share.evaluator.id, share.evaluator.sample_rate
        source = self._sources.get(name)
        left, first_left = 0, None
        if share.waiting > (source.done if source else 0):
            left, first_left = self._worksheet.left(name)
        unfunded = self._worksheet.first_unfunded(name, source.last_paid_draw) if source else None
        return left, min(edge for edge in (rate, first_left, unfunded) if edge is not None)
