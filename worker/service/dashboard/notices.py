"""What has stopped, why, and what to do: the notices at the top of the Overview."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from venire.budget import Nanos, format_usd, to_usd
from venire.evidence.reports.figures import grouped
from venire.plan import Evaluator, Plan
from venire.service.context import ServiceContext
from venire.service.dashboard.cards import Card
from venire.service.queue_state import STALL_SECONDS
from venire.store import Database
from venire.store.daemon.traffic import abandoned_evaluators, seconds_without_progress
from venire.store.judging.runs import Sample, StoredRun, runs_where
from venire.store.reporting.browsing import newest_outcomes
from venire.store.reporting.counts import Scope, count_outcomes

MOST_RUNS = 3  # of an evaluator, the latest
_NO_DAEMON_SECONDS = 30
_KEPT = "The waiting requests are kept."
_AGAIN = "Score the same input again to finish it. What was paid for is not bought again."
_OWN_CAP, _TOTAL_CAP = "max_usd_per_day", "evals.max_usd_per_day"


class Notice(NamedTuple):
    tone: str
    what: str
    why: str
    cure: str


def stoppages(
    db: Database, service: ServiceContext, backlogs: Mapping[str, int], used: Mapping[str, Nanos]
) -> dict[str, Notice]:
    """A notice for each configured evaluator that is held up, by id. `used` is by account."""
    plan, found = service.config.plan, {}
    stalled_for = seconds_without_progress(db)
    unattended = {name for name, _, _ in abandoned_evaluators(db, _NO_DAEMON_SECONDS)}
    for it in plan.evaluators:
        queue, waiting = service.queues.get(it.id), backlogs.get(it.id, 0)
        state = service.evaluators.get(it.id)
        outage = queue and queue.health.outage
        if waiting and outage and not (queue and queue.health.halted):
            cure = f"{_KEPT} Judging goes on by itself once the provider answers."
            found[it.id] = Notice("bad", "its provider does not answer", outage, cure)
        elif state and state.stopped:
            cure = f"{_KEPT} Venire keeps trying; after a change of settings, reload or restart it."
            found[it.id] = Notice("bad", "judging has stopped", state.stopped, cure)
        elif cap := _cap_notice(plan, it, used, bool(state and state.cap_used_up)):
            found[it.id] = cap
        elif waiting and not state and it.id in unattended:
            cure = "Start `venire serve` with this store to judge them."
            found[it.id] = Notice("warn", "no daemon is running", "Requests wait.", cure)
        elif waiting and stalled_for.get(it.id, 0) > STALL_SECONDS:
            why = f"Requests wait, and none was judged in the last {STALL_SECONDS} seconds."
            cure = f"{_KEPT} If it lasts, check the provider's status and the daemon's log."
            found[it.id] = Notice("warn", "judging has stalled", why, cure)
        elif state and waiting >= service.max_backlog:
            why = "Requests come faster than they are judged, so new ones are turned away."
            cure = "Lower `sample_rate`, or raise `evals.backlog.max_requests`."
            found[it.id] = Notice("warn", "its backlog is full", why, cure)
    return found


def _cap_notice(
    plan: Plan, evaluator: Evaluator, used: Mapping[str, Nanos], is_used_up: bool
) -> Notice | None:
    """Names the cap that leaves the least, as the ledger does."""
    caps = (
        (evaluator.cap, used.get(evaluator.account, 0), _OWN_CAP, "its own daily cap"),
        (plan.total_cap, sum(used.values()), _TOTAL_CAP, "the daily cap of all evaluators"),
    )
    rooms = [(cap - spent, cap, key, name) for cap, spent, key, name in caps if cap is not None]
    if not (rooms and evaluator.judge.seats and evaluator.sample_rate):
        return None
    left, cap, key, name = min(rooms, key=lambda room: room[0])
    if left > 0 and not is_used_up:
        return None
    why = f"What is left of {format_usd(to_usd(cap))} covers no judgment, so requests are refused."
    cure = f"Judging starts again at 00:00 UTC. To go on now, raise `{key}` and reload."
    return Notice("bad", f"{name} is used up", why, cure)


def run_notices(db: Database, cards: Sequence[Card]) -> Iterator[tuple[str, Notice]]:
    """For the runs behind these figures that did not get through their input."""
    for card in cards:
        name = card.evaluator.judge_version.evaluator
        lacking = [it for it in card.report.runs if it.state == "unfinished" or it.cut_off]
        for rows in lacking[-MOST_RUNS:]:
            (run,) = runs_where(db, "id = ?", rows.id)
            title, sample = f"run {run.name or run.id}", run.samples[name]
            if rows.state == "finished":
                why = "A file ends early, so an unknown number of rows is missing."
                cure = "Score a whole copy, or take the run out with `venire runs remove`."
                yield name, Notice("warn", f"the input of {title} is cut off", why, cure)
            else:
                yield name, _unfinished(db, run, sample, title)


def _unfinished(db: Database, run: StoredRun, sample: Sample, title: str) -> Notice:
    scope = Scope(sample.evaluator, sample.eval_ver, sample=sample)
    progress = f"{sample.done:,} of {sample.sampled:,} sampled rows"
    if run.ended_at is None:
        why = "It is still running, or it was killed."
        cure = f"If it was killed: {_AGAIN[0].lower()}{_AGAIN[1:]}"
        return Notice("warn", f"{title} has reached {progress}", why, cure)
    if stopped := sample.details.get("stopped"):
        why = str(stopped)
    elif run.counts.interrupted:
        why = "It was interrupted."
    elif refused := newest_outcomes(db, scope, {"cause": ["budget"]}, 1).outcomes:
        lacking = sum(it.n for it in count_outcomes(db, scope) if it.cause == "budget")
        reason = refused[0].reason or ""
        why = f"{lacking:,} of {sample.sampled:,} sampled rows were not judged. {reason}"
        cure = f"Raise that cap, or wait for 00:00 UTC. {_AGAIN}"
        return Notice("bad", f"{title} ran out of budget", why, cure)
    elif sample.details.get("in_batches"):
        why = "The rest waits in the provider's batches."
    else:
        why = "It ended before its last row."
    return Notice("bad", f"{title} stopped at {progress}", why, _AGAIN)


def merged(notices: Sequence[tuple[str, Notice]]) -> list[tuple[str, Notice]]:
    """Each notice once, with the evaluators that it is about. A checklist is named once."""
    return [
        (", ".join(dict.fromkeys(name.partition("/")[0] for name, _ in same)), notice)
        for notice, same in grouped(notices, lambda it: [it[1]]).items()
    ]
