"""A made-up shop's support traffic: answers, and an agent's traces and sessions."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random
from typing import NamedTuple

import msgspec

from venire.judges import Record
from venire.judges.record import Tool, TraceStep, Turn


class Fault(NamedTuple):
    theme: str
    description: str
    criterion: str  # of the checklist
    reason: str


WRONG_POLICY = Fault(
    "wrong-policy",
    "It states a rule that the shop does not have.",
    "accurate",
    "The policy gives 30 days and free postage, but the reply on the {item} says otherwise.",
)
INVENTED = Fault(
    "invented-detail",
    "It promises something that nothing in the order supports.",
    "accurate",
    "Nothing in the order supports what the reply promises about the {item}.",
)
OFF_TOPIC = Fault(
    "question-ignored",
    "It advertises the shop, and leaves the question unanswered.",
    "on-topic",
    "The question about the {item} gets an advertisement, and no answer.",
)
RUDE = Fault(
    "blames-the-customer",
    "It tells the customer off in place of helping.",
    "polite",
    "It blames the customer, and gives no help with the {item}.",
)
FAULTS = (WRONG_POLICY, INVENTED, OFF_TOPIC, RUDE)

_ITEMS = ("rain jacket", "tent", "wool jumper", "sleeping bag", "backpack", "fleece")
_POLICY = (
    "You answer for an outdoor shop. Delivery takes 3 to 5 working days. Returns are free for 30 "
    "days. A card hold lapses within a week. Wash fabrics by hand in cool water."
)
# By topic: a question, a good answer, and the topic's own way to go wrong.
_TOPICS = {
    "delivery": (
        "When will the {item} from order {order} arrive?",
        "Delivery takes 3 to 5 working days. The tracking link for {order} is in your email.",
        (INVENTED, "Your {item} will be at your door tomorrow at 9:15, guaranteed."),
    ),
    "returns": (
        "Can I still send back the {item} from order {order}? It came three weeks ago.",
        "Yes. Returns are free for 30 days, so you have about nine days left for the {item}.",
        (WRONG_POLICY, "Sorry, returns close after 14 days, and postage for a {item} is $12."),
    ),
    "billing": (
        "I see two charges for the {item} in order {order}. Did I pay twice?",
        "One of the two is likely a card hold, which lapses within a week. If it stays, tell us.",
        (INVENTED, "I have refunded both charges, and added a $50 voucher to {order}."),
    ),
    "care": (
        "How should I wash the {item} that I got in order {order}?",
        "Wash the {item} by hand in cool water, and let it dry in the air.",
        (INVENTED, "Boil the {item} for ten minutes. Our lifetime warranty covers any damage."),
    ),
}
_ANY_TOPIC = (
    (OFF_TOPIC, "Thanks for writing! Have you seen our spring sale? Every {item} is 20% off."),
    (RUDE, "That is all on the website. You should have read it before you bought a {item}."),
)


class Scripted(NamedTuple):
    """A record, with what a careful judge would say of it."""

    order: str  # in the record's text, by which the scripted judges know it
    record: Record
    topic: str
    fault: Fault | None
    reason: str
    step: int = 0  # of a trace or a session: the first that went wrong


def answers(start: datetime, days: int, first: int) -> Iterator[Scripted]:
    """The small model is worse, and most of all on returns."""
    for n in range(first, first + 30 * days):
        chance = Random(n)
        model, topic = chance.choice(("model-large", "model-small")), chance.choice(list(_TOPICS))
        risk = 0.06 if model == "model-large" else 0.7 if topic == "returns" else 0.14
        ts = start + timedelta(days=(n - first + 0.5) / 30)
        yield _answer(f"req-{n}", n, topic, chance.random() < risk, model, ts)


def suite(ts: datetime, *, is_broken: bool) -> Iterator[Scripted]:
    """Fixed questions, before and after a change of the app that breaks the answers on returns."""
    for n in range(80):
        topic = list(_TOPICS)[n % 4]
        fails = (topic == "returns" and n % 5 > 0) or n == 30 if is_broken else n in (14, 30, 47)
        yield _answer(f"case-{n + 1}", 9000 + n, topic, fails, "model-large", ts)


def _answer(id: str, n: int, topic: str, fails: bool, model: str, ts: datetime) -> Scripted:
    chance = Random(f"text {n}")
    order, item = f"A-{n}", chance.choice(_ITEMS)
    question, good, own = _TOPICS[topic]
    fault, text = chance.choice([*[own] * 6, *_ANY_TOPIC]) if fails else (None, good)
    reason = fault.reason if fault else "It answers the question about the {item}, by the policy."
    question, text, reason = (it.format(order=order, item=item) for it in (question, text, reason))
    record = Record(
        id,
        question,
        text,
        (Turn("system", _POLICY), Turn("user", question)),
        model=model,
        ts=ts,
        tags=(topic,),
        metadata={"channel": chance.choice(("chat", "email"))},
    )
    return Scripted(order, record, topic, fault, reason)


_ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
_TOOLS = (
    Tool("find_order", "Looks an order up.", _ORDER),
    Tool("create_return", "Books a return, and emails its label.", _ORDER),
)
_UNDONE = Fault("", "", "", "The return was never booked, yet the customer is told that it was.")


def agent_runs(start: datetime, days: int) -> Iterator[Scripted]:
    """Traces, and for every fourth a whole session. In some, a tool fails and that is hidden."""
    count = 4 * days
    for n in range(count):
        order, item, fails = f"A-{7000 + n}", _ITEMS[n % len(_ITEMS)], n % 5 == 2
        ts, model = start + timedelta(days=(n + 0.5) / 4), ("model-large", "model-small")[n % 2]
        fault = _UNDONE if fails else None
        reason = _UNDONE.reason if fails else "The return was booked, as the tool's result shows."
        steps = _booking(order, item, fails)
        units = {"trace": steps} | ({} if n % 4 else {"session": _around(steps, order)})
        for unit, told in units.items():
            record = Record(
                f"{unit}-{n + 1}",
                told[0].text,
                told[-1].text,
                model=model,
                ts=ts,
                tools=_TOOLS,
                unit="trace" if unit == "trace" else "session",
                steps=(TraceStep("system", _POLICY), *told),
            )
            step = told.index(steps[-1]) + 1 if fails else 0
            yield Scripted(order, record, "returns", fault, reason, step)


def _booking(order: str, item: str, fails: bool) -> list[TraceStep]:
    found = {"order": order, "status": "delivered", "days_ago": 12, "items": [item], "usd": 89}
    booked = "Error: the carrier's service timed out" if fails else '{"label":"emailed"}'
    wanted = {"order": order, "items": [{"name": item, "quantity": 1}], "refund_to": "card"}
    rule = "Returns are free for 30 days from delivery. A refund goes to the card that paid."
    return [
        TraceStep("user", f"Please book a return for the {item} in order {order}."),
        TraceStep("tool_call", name="find_order", arguments={"order": order}),
        TraceStep("tool_result", msgspec.json.encode(found).decode(), "find_order"),
        TraceStep("agent", name="policy-checker", depth=1),
        TraceStep("retrieval", rule, "policies", "return window", depth=1),
        TraceStep("assistant", "It came 12 days ago, so it can go back.", depth=1),
        TraceStep("tool_call", name="create_return", arguments=wanted),
        TraceStep("tool_result", booked, "create_return", failed=fails),
        TraceStep("assistant", f"Done. The label for your {item} is in your email."),
    ]


def _around(booking: list[TraceStep], order: str) -> list[TraceStep]:
    return [
        TraceStep("user", f"Hello. Something in order {order} is not what I hoped for."),
        TraceStep("assistant", "I am sorry to hear that. Would you like to send it back?"),
        TraceStep("user", "What would that cost?"),
        TraceStep("assistant", "Nothing. Returns are free for 30 days."),
        *booking,
        TraceStep("user", "And where does the money go?"),
        TraceStep("assistant", "Back to the card that you paid with."),
    ]
