"""A method put to seats: one model, a panel, or a sidecar."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from venire.core import SetupError
from venire.judges.account import Section
from venire.judges.cut_prompts import CHARS_PER_TOKEN, was_cut
from venire.judges.methods.base import Method, Order
from venire.judges.methods.sidecar import Scorer, sidecar_request
from venire.judges.protocol import Ask, Judge, Slot, Verdict, Vote
from venire.judges.record import Record
from venire.judges.sections import FORMAT, fence, fence_with_opening, missing, size
from venire.judges.voting import Majority, Sample, Voter
from venire.transports import Call, Reply, Seat

DEFAULT_CONTEXT_TOKENS = 100_000


class ModelJudge:
    """Asks each seat up to `k` times, and takes the majority."""

    def __init__(
        self,
        method: Method,
        seats: Sequence[Seat],
        k: int,
        max_chars: int | None,
        early_stop: bool = False,
    ) -> None:
        self.scale = method.scale
        self.seats = tuple(seats)
        self.identity = {
            "method": method.terms,
            "instructions": method.instructions.digest.hex(),
            "format": FORMAT,
            "seats": sorted(seat.identity.decode() for seat in seats),
            "k": k,
            "early_stop": early_stop,
            "max_chars": max_chars,
        }
        self.shows_more_than_hashed = method.shows_more_than_hashed
        self.needs_trace = "context" in method.needs or bool(method.metadata_keys)
        self.method = method
        self._max_chars = max_chars
        self._narrowest = min(seats, key=lambda seat: (_context(seat), seat.model))
        self._room = _context(self._narrowest) * CHARS_PER_TOKEN
        voters = [_samples(method, seat, k) for seat in seats]
        self._voter = (
            voters[0] if len(voters) == 1 else Majority(voters, stop_early=early_stop, seats=True)
        )
        self._places = {
            order: [(Slot(seat.model, order, n), seat) for seat in seats for n in range(k)]
            for order in method.orders
        }

    def step(self, record: Record, votes: Mapping[Slot, Vote]) -> Verdict | Sequence[Slot]:
        if refusal := missing(record, self.method.needs) or self.method.lacks(record):
            return refusal
        result = self._voter.step(votes)
        order = self.method.orders[0]
        if not isinstance(result, Verdict):
            length = size(self._sections(record, order))
            return self._too_long(length) if length > self._room else result
        result = self.method.checked(record, result)
        if self._max_chars and size(self.method.sections(record, order)) > self._max_chars:
            return replace(result, flags=(*result.flags, "truncated"))
        return result

    def asks(self, record: Record) -> Mapping[Slot, Ask]:
        method = self.method
        asks: dict[Slot, Ask] = {}
        for order, places in self._places.items():
            sections = self._sections(record, order)
            fenced = request = ""
            opening = 0
            for slot, seat in places:
                read: Callable[[Reply], Vote]
                if seat.provider == "sidecar":
                    text = request = request or sidecar_request(method.terms, sections)
                    read = method.read_sidecar
                else:
                    if method.shows_account and not fenced:
                        fenced, opening = fence_with_opening(sections)
                    text = fenced = fenced or fence(sections)
                    read = partial(_read, method, seat, text)
                asks[slot] = Ask(
                    Call(seat, method.instructions, text, slot.sample, None, opening), read
                )
        return asks

    def _sections(self, record: Record, order: Order) -> list[Section]:
        method = self.method
        if self._max_chars:
            sections = method.truncated(record, order, self._max_chars)
        else:
            sections = method.sections(record, order)
        return sections + method.metadata(record) if method.metadata_keys else sections

    def _too_long(self, length: int) -> Verdict:
        reason = (
            f"The record has {length:,} characters, too many for the "
            f"{_context(self._narrowest):,} tokens of {self._narrowest.model}. "
            "Set `context_tokens` if it takes more, or choose truncation to a length that fits."
        )
        return Verdict("refused", "too_long", reason=reason)


def _read(method: Method, seat: Seat, text: str, reply: Reply) -> Vote:
    counted = reply.usage.input_tokens if reply.usage else 0
    if seat.endpoint_env and was_cut(Call(seat, method.instructions, text), counted):
        reason = (
            f"The server counted {counted:,} input tokens, so it cut the record "
            "to fit its context. Enlarge that and pass --retry-failed, or choose truncation."
        )
        return Vote(cause="too_long", reason=reason)
    return method.read(reply, text)


def _context(seat: Seat) -> int:
    return seat.context_tokens or DEFAULT_CONTEXT_TOKENS


def _samples(method: Method, seat: Seat, k: int) -> Voter:
    samples = [Sample(method, seat.model, n) for n in range(k)]
    return samples[0] if k == 1 else Majority(samples, stop_early=True, seats=False)


def judge(method: Method, seat: Seat, *, k: int = 1, max_chars: int | None = None) -> Judge:
    """One model, or one sidecar (`sidecar_judge`), asked up to `k` times.

    With `max_chars`, a longer record is cut to that length and its verdict flagged.
    """
    return ModelJudge(method, (seat,), k, max_chars)


def panel(
    method: Method,
    seats: Sequence[Seat],
    *,
    k: int = 1,
    early_stop: bool = False,
    max_chars: int | None = None,
) -> Judge:
    """The majority of several seats, models or sidecars, each asked up to `k` times.

    With `early_stop` they are asked in the order given, so pass the cheapest first.
    """
    if len({seat.model for seat in seats}) < len(seats):
        raise SetupError("A panel has the same model twice. Give each seat its own.")
    return ModelJudge(method, seats, k, max_chars, early_stop)


def sidecar(seat: Seat, *, threshold: float = 0.5, max_chars: int | None = None) -> Judge:
    """A service that scores a response from 0 to 1. `threshold` or more passes."""
    return ModelJudge(Scorer(threshold), (seat,), 1, max_chars)
