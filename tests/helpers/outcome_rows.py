"""Scripted outcomes, written straight to a store."""

from datetime import UTC, datetime
from itertools import count

from venire.outcome import Outcome

DAY = 86_400
START = 1_790_000_000 // DAY * DAY
_numbers = count()


def outcome(passed=True, ts=START, **more):
    fields = {
        "req_id": f"o{next(_numbers)}",
        "evaluator": "tone",
        "metric": "tone",
        "eval_ver": "v1",
        "status": "failed" if passed is None else "scored",
        "cause": "timeout" if passed is None else None,
        "passed": passed,
        "value": None if passed is None else float(passed),
        "winner": None,
        "reason": None,
        "votes": (),
        "basis": "reported",
        "cost_usd": 0.0,
        "inclusion_p": 1.0,
        "model": None,
        "ts": datetime.fromtimestamp(ts, UTC),
        "content_hash": "h",
    }
    return Outcome(**fields | more)


def verdicts(passes, fails, **more):
    return [outcome(n < passes, **more) for n in range(passes + fails)]
