"""Compiles the members of a panel to seats, and checks that they make a fair one."""

import time
from itertools import combinations

from venire.config.compile.seats import SeatCompiler, families_of
from venire.config.problems import Findings, KeyPath, Reported
from venire.config.schema.block import rule
from venire.config.schema.evaluators import JudgeBlock, Member, PanelBlock
from venire.transports import Seat, Usage

_LEAST_MEMBERS = 3
_OF_ONE_SEAT = (
    *("endpoint_env", "auth", "provider", "price", "family"),
    *("options", "rpm", "tpm", "context_tokens"),
)
_TYPICAL_CALL = Usage(input_tokens=1000, output_tokens=60)


def panel_seats(
    judge: JudgeBlock, at: KeyPath, seating: SeatCompiler, findings: Findings
) -> list[Seat]:
    """The seats, cheapest first."""
    for key in filter(judge.given, _OF_ONE_SEAT):
        findings.fault(
            (*at, key), "Is refused beside a panel. Move it to the member that it is for."
        )
    panel = judge.panel
    if panel is None:
        findings.fault((*at, "panel"), "`method: panel` needs it. Add `panel: {members: […]}`.")
        raise Reported
    at = (*at, "panel", "members")
    seats = []
    for index, member in enumerate(panel.members):
        with rule:
            seats.append(_seat(member, (*at, index), judge, seating, findings))
    _check_makeup(panel, at, findings)
    if len(seats) < max(len(panel.members), _LEAST_MEMBERS):
        raise Reported
    if len({seat.model.lower() for seat in seats}) < len(seats):
        raise Reported
    now = time.time()
    return sorted(
        seats, key=lambda seat: (seating.prices[seat].cost(_TYPICAL_CALL, now), seat.model)
    )


def _seat(
    member: Member, at: KeyPath, judge: JudgeBlock, seating: SeatCompiler, findings: Findings
) -> Seat:
    if member.given("model") == member.given("sidecar_endpoint_env"):
        if member.model is None or member.sidecar_endpoint_env is not None:
            findings.fault(at, "Give either `model` with `api_key_env`, or `sidecar_endpoint_env`.")
        raise Reported
    if member.given("model"):
        return seating.model(member, at, judge)
    return seating.sidecar(member, at, judge)


def _check_makeup(panel: PanelBlock, at: KeyPath, findings: Findings) -> None:
    members = panel.members
    if len(members) < _LEAST_MEMBERS:
        findings.fault(at, f"A panel needs at least 3 members, and has {len(members)}. Add more.")
    for (first, one), (second, other) in combinations(enumerate(members), 2):
        with rule:
            if _name(one) and _name(one) == _name(other):
                message = f"Is the same judge as members[{first}]. Choose another."
                findings.fault((*at, second), message)
            elif families_of(one) & families_of(other):
                message = f"Shares a family with members[{first}], so the two tend to err together."
                findings.warn((*at, second), message)
    with rule:
        if len(members) > 1:
            _check_families(members, at, findings)


def _check_families(members: tuple[Member, ...], at: KeyPath, findings: Findings) -> None:
    known = [found for member in members if (found := families_of(member))]
    if known and not frozenset.intersection(*known):
        return
    if len(known) == len(members):
        findings.fault(at, "A panel needs members from at least 2 families. Replace one.")
    elif all(member.model for member in members):
        findings.warn(at, "The ids do not show 2 families. Name each member's with `family`.")


def _name(member: Member) -> str | None:
    return member.model.lower() if member.model else member.sidecar_endpoint_env
