"""Compiles the members of a panel to seats, and checks that they make a fair one."""

import time
from functools import partial
from itertools import combinations

from venire.config.compile.access import ACCESS_KEYS
from venire.config.compile.seats import SeatCompiler, families_of
from venire.config.problems import Abandoned, Findings, KeyPath, compile_each
from venire.config.schema.evaluators import JudgeBlock, Member
from venire.transports import Seat, Usage

_MIN_MEMBERS = 3
_MEMBER_KEYS = (
    *("endpoint_env", "auth", "provider", "price", "family"),
    *("options", "rpm", "tpm", "context_tokens"),
    *ACCESS_KEYS,
)
_TYPICAL_CALL = Usage(input_tokens=1000, output_tokens=60)


def panel_seats(
    judge: JudgeBlock, at: KeyPath, compiler: SeatCompiler, findings: Findings
) -> list[Seat]:
    """The seats, cheapest first."""
    for key in filter(judge.given, _MEMBER_KEYS):
        findings.error(
            (*at, key), "Is refused beside a panel. Move it to the member that it is for."
        )
    panel = judge.panel
    if panel is None:
        raise findings.fatal(
            (*at, "panel"), "`method: panel` needs it. Add `panel: {members: […]}`."
        )
    at = (*at, "panel", "members")
    valid = _check_members(panel.members, at, findings)
    seats = compile_each(panel.members, at, partial(_seat, judge, compiler, findings))
    if not valid:
        raise Abandoned
    now = time.time()
    return sorted(
        seats, key=lambda seat: (compiler.prices[seat].cost(_TYPICAL_CALL, now), seat.model)
    )


def _seat(
    judge: JudgeBlock, compiler: SeatCompiler, findings: Findings, member: Member, at: KeyPath
) -> Seat:
    if member.given("model") == member.given("sidecar_endpoint_env"):
        message = "Give either `model` with `api_key_env`, or `sidecar_endpoint_env`."
        raise findings.fatal(at, message)
    return (compiler.model if member.model else compiler.sidecar)(member, at, judge)


def _check_members(members: tuple[Member, ...], at: KeyPath, findings: Findings) -> bool:
    """Whether they make a valid panel."""
    errors = len(findings.errors)
    if len(members) < _MIN_MEMBERS:
        findings.error(at, f"A panel needs at least 3 members, and has {len(members)}. Add more.")
    for (first, one), (second, other) in combinations(enumerate(members), 2):
        if _name(one) and _name(one) == _name(other):
            findings.error((*at, second), f"Is the same judge as members[{first}]. Choose another.")
        elif families_of(one) & families_of(other):
            message = f"Shares a family with members[{first}], so the two tend to err together."
            findings.warn((*at, second), message)
    if len(members) > 1:
        _check_families(members, at, findings)
    return len(findings.errors) == errors


def _check_families(members: tuple[Member, ...], at: KeyPath, findings: Findings) -> None:
    known = [found for member in members if (found := families_of(member))]
    if known and not frozenset.intersection(*known):
        return
    if len(known) == len(members):
        findings.error(at, "A panel needs members from at least 2 families. Replace one.")
    elif all(member.model for member in members):
        findings.warn(at, "The ids do not show 2 families. Name each member's with `family`.")


def _name(member: Member) -> str | None:
    return member.model.lower() if member.model else member.sidecar_endpoint_env
