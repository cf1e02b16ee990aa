"""From votes to a verdict: one sample of one seat, and the majority of any voters.

k samples are a majority of one seat's samples, and a panel is a majority of seats.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Protocol

from msgspec.structs import replace

from venire.judges.methods.base import Method
from venire.judges.protocol import Ballot, Slot, Verdict, Vote
from venire.judges.replies import short
from venire.judges.swapped import in_logged_order


class Voter(Protocol):
    def step(self, votes: Mapping[Slot, Vote]) -> Verdict | list[Slot]: ...


class Sample:
    """One seat, asked once in each of the method's orders."""

    def __init__(self, method: Method, model: str, sample: int) -> None:
        self.method = method
        self.slots = [Slot(model, order, sample) for order in method.orders]

    def step(self, votes: Mapping[Slot, Vote]) -> Verdict | list[Slot]:
        wanted = [slot for slot in self.slots if slot not in votes]
        if wanted:
            return wanted
        own_part = self.method.own_part
        ballots = tuple([self._ballot(slot, own_part(votes[slot])) for slot in self.slots])
        for ballot in ballots:
            if ballot.cause:
                return _no_verdict(ballot.cause, ballot.reason, ballots)
        verdict = self.method.decide(ballots)
        return replace(verdict, flags=("conflict",)) if votes[self.slots[0]].conflict else verdict

    def _ballot(self, slot: Slot, vote: Vote) -> Ballot:
        reason = in_logged_order(vote.reason) if slot.order == "ba" else vote.reason
        return Ballot(
            slot.model,
            self.method.shown(slot, vote),
            slot.order,
            slot.sample,
            None,
            vote.cause,
            short(vote.reason) if vote.cause else reason,
            vote.confidence,
            vote.answered_by,
            vote.cost_usd,
        )


class Majority:
    """More than half of all the voters decide.

    With `stop_early` they are asked in order, in the smallest waves that could settle it. A
    vote beyond those waves is never looked at, so it cannot matter whether it is stored.

    A panel with a failed seat gives no verdict, since it is not the panel that was validated.
    One seat's samples are alike, so a failed one matters only if it could change the verdict.
    """

    def __init__(self, voters: Sequence[Voter], *, stop_early: bool, seats: bool) -> None:
        self.voters = voters
        self.need = len(voters) // 2 + 1
        self.first_wave = self.need if stop_early else len(voters)
        self.seats = seats

    def step(self, votes: Mapping[Slot, Vote]) -> Verdict | list[Slot]:
        received: list[Verdict] = []
        wave = self.first_wave
        while wave:
            wanted: list[Slot] = []
            for voter in self.voters[len(received) : len(received) + wave]:
                result = voter.step(votes)
                if isinstance(result, Verdict):
                    received.append(result)
                else:
                    wanted += result
            if wanted:
                return wanted
            received.sort(key=_seat_order)
            failed = [verdict for verdict in received if verdict.status in ("failed", "refused")]
            if failed and (self.seats or any(verdict.status == "refused" for verdict in failed)):
                return self._failure(received, failed)
            side, left = self._leading_side(received), len(self.voters) - len(received)
            open_by = self._next_wave(side, left + len(failed))
            wave = min(left, open_by) if len(side) + left >= self.need else 0
        return self._failure(received, failed) if open_by else self._verdict(received, side)

    def _leading_side(self, received: list[Verdict]) -> list[Verdict]:
        """The commonest choice's verdicts, those farthest from a rubric's threshold first."""
        scored = [verdict for verdict in received if verdict.status == "scored"]
        if not scored:
            return []
        choice = Counter(map(_choice, scored)).most_common(1)[0][0]
        side = [verdict for verdict in scored if _choice(verdict) == choice]
        return sorted(side, key=_strength, reverse=True)

    def _next_wave(self, side: list[Verdict], left: int) -> int:
        if not left or len(side) + left < self.need:
            return 0
        if len(side) < self.need:
            return self.need - len(side)
        if side[0].score is None:
            return 0
        # The median could still move if all who are left chose the end of the scale.
        return int(side[self.need - 1 - left].score != side[self.need - 1].score)

    def _verdict(self, received: list[Verdict], side: list[Verdict]) -> Verdict:
        ballots = _ballots(received)
        flags = tuple(sorted({flag for verdict in received for flag in verdict.flags}))
        if len(side) < self.need:
            reason = f"No choice had {self.need} of the {len(self.voters)} votes."
            cause = "tied_vote" if side or "flipped" not in flags else "flipped"
            return Verdict("abstained", cause, reason=reason, votes=ballots, flags=flags)
        median = side[self.need - 1].value
        representative = next(verdict for verdict in side if verdict.value == median)
        margin = (2 * len(side) - len(received)) / len(received)
        return replace(representative, votes=ballots, margin=margin, flags=flags)

    def _failure(self, received: list[Verdict], failed: list[Verdict]) -> Verdict:
        first = min(failed, key=lambda verdict: verdict.status != "refused")
        if not self.seats:
            return replace(first, votes=_ballots(received))
        reason = f"{first.votes[0].model} gave no verdict ({first.cause}). {first.reason or ''}"
        cause = "too_long" if first.status == "refused" else "seat_failed"
        return _no_verdict(cause, short(reason), _ballots(received))


_choice = attrgetter("passed", "choice")


def _strength(verdict: Verdict) -> float:
    value = verdict.value or 0.0
    return value if verdict.passed else 1 - value


def _seat_order(verdict: Verdict) -> tuple[str, int]:
    return verdict.votes[0].model, verdict.votes[0].sample


def _ballots(received: list[Verdict]) -> tuple[Ballot, ...]:
    return tuple([ballot for verdict in received for ballot in verdict.votes])


def _no_verdict(cause: str, reason: str | None, ballots: tuple[Ballot, ...]) -> Verdict:
    if cause == "too_long":
        return Verdict("refused", cause, reason=reason, votes=ballots)
    return Verdict("failed", cause, reason=reason, votes=ballots)
