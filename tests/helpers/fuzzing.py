"""Seeded damage to sound inputs. VENIRE_FUZZ_EXAMPLES=20000 tries many more."""

import json
import os
import time
from contextlib import contextmanager, suppress
from copy import deepcopy

from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("VENIRE_FUZZ_EXAMPLES", "100"))
MOST_SECONDS = 3  # of CPU. An example takes milliseconds, unless its time grows quadratically
LONG = 100_000

ODD_TEXTS = [
    *("", " ", "\0", "\ud83d", "\uffff", "\x1b[2J", "\r\n", "é²😀", "İß", "٣", "9" * 5000, "-1"),
    *("1e999", "NaN", "null", "None", "true", "{", "[", "[]", "{}", '""', "\\", "%s{0}", "=1+1"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-05-06T07:08:09", "a/../b?c#"),
]
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2**31, 2**63, -(2**64), 10**400, 0.5, 1e308, float("nan")),
    *(float("inf"), float("-inf"), [], {}, [None], [[]], [{}], {"": None}, *ODD_TEXTS),
]


def fuzz(share=1):
    """Gives the test a seeded `chance`. A dear test takes only a share of the examples."""
    options = settings(
        max_examples=max(1, int(EXAMPLES * share)),
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # a smaller seed is no simpler
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(chance=st.randoms(use_true_random=True))(test))


@contextmanager
def in_bounded_time(given):
    """Shows `given` if anything fails."""
    start = time.thread_time()
    try:
        yield
        assert time.thread_time() - start < MOST_SECONDS
    except BaseException:
        note(ascii(given)[:5000])
        raise


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


class Damage:
    """Changes a JSON value in a few places, also with the keys and parts of the `samples`."""

    def __init__(self, samples):
        self.samples = json.loads(json.dumps(samples))
        self.keys = sorted({key for _, key in slots(self.samples) if isinstance(key, str)})
        self.parts = [holder[key] for holder, key in slots(self.samples)]

    def any(self, chance):
        return self.to(chance.choice(self.samples), chance)

    def to(self, value, chance):
        root = [json.loads(json.dumps(value))]
        for _ in range(chance.randint(1, 3)):
            holder, key = chance.choice(list(slots(root)))
            old, way = holder[key], chance.random()
            if way < 0.1 and holder is not root:
                del holder[key]
            elif way < 0.2 and isinstance(holder, dict):
                holder[chance.choice(self.keys)] = self.value(chance)
            elif way < 0.3:
                holder[key] = chance.choice(
                    ([old], [old, deepcopy(old)], json.dumps(old), repr(old))
                )
            elif way < 0.6 and isinstance(old, str):
                holder[key] = self._to_text(old, chance)
            else:
                holder[key] = self.value(chance)
        return root[0]

    def value(self, chance):
        return deepcopy(chance.choice(chance.choice((ODD_VALUES, ODD_VALUES, self.parts))))

    def _to_text(self, text, chance):
        with suppress(ValueError, RecursionError):
            if text[:1] in "[{" and len(text) < 5000 and chance.random() < 0.7:
                return json.dumps(self.to(json.loads(text), chance))
        return damaged_text(text, chance)


def damaged_text(text, chance):
    at = chance.randint(0, len(text))
    start, end = text[:at], text[at:]
    if chance.random() < 0.05 and (piece := end[: chance.randint(1, 12)]):
        return start + piece * (LONG // len(piece)) + chance.choice((end, ""))
    return chance.choice((start, end, start + end[1:], start + chance.choice(ODD_TEXTS) + end))


def damaged_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(len(data) + 1), chance.choice((1, 1, 1, 4, 8))
        fills = chance.randbytes(size), b"\xff" * size, bytes(size), b""
        data[at : at + size] = chance.choice(fills)
    return bytes(data[: chance.randrange(len(data) + 1)] if chance.random() < 0.1 else data)
