"""A seeded world for the real pipeline: workers that crash, a flaky store, a faulty provider."""

import asyncio
import random
import re
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from zlib import crc32

import anyio
import httpx
from clocks import LoopClock, VirtualLoop
from support import PANEL, seat, settings

from venire.budget.ledger import DAY
from venire.config import parse_config
from venire.mock import Answer, Failure, MockProvider
from venire.pipeline import Options, Pipeline
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.scoring import score
from venire.pipeline.selection import draw_of
from venire.sources import Reader
from venire.sources.raw_rows import RawRows
from venire.store import Store, StoreUnavailable
from venire.store.db.sqlite import SQLite

OVERBILLED = Answer(overbill=3)
FAULTS = [
    Failure(429),
    Failure(429, retry_after=3),
    Failure(500),
    Failure(503, retry_after=1),
    Failure("connect_error"),
    Failure("hang"),
    Failure("drip", drip_seconds=1),
    Failure("cut"),
    Failure("disconnect"),
    Failure("content_filter"),
    Failure("redirect", location="http://127.0.0.99/v1/messages"),
    Answer(text="It is hard to say."),
    Answer(text="{}"),
    Answer(text='{"reason": "The answer na', stop="truncated"),
    Answer(report_usage=False),
    OVERBILLED,
]
ENDINGS = ("finish", "finish", "halt", "cancel", "crash")
MODELS = (*PANEL, "mistral-small-latest")
METHODS = ("pointwise-bool", "pairwise", "samples", "panel", "early-stop")
PLANTED = ("canary.bird@example.org", "4111111111111111")


def is_good(number):
    return number % 3 > 0


class Crash(Exception):
    pass


class FlakyDatabase(SQLite):
    """Is sometimes away, and sometimes commits but loses the answer, as a server can."""

    def __init__(self, world):
        super().__init__(world.folder / "venire.db", world.clock)
        self.execute("PRAGMA synchronous = OFF")
        self.world, self.last_receipt = world, 0

    @contextmanager
    def transaction(self, *, write, lock="store", receipt=0):
        with super().transaction(write=write):
            yield
            self._maybe_fail(receipt)
        self.last_receipt = receipt or self.last_receipt
        self._maybe_fail(receipt)

    def committed(self, receipt):
        return receipt == self.last_receipt

    def _maybe_fail(self, receipt):
        if receipt and self.world.chance.random() < self.world.store_fault_rate:
            raise StoreUnavailable("away")


class SlowStore(Store):
    """Writes on the loop's own thread, after a random wait."""

    def __init__(self, world):
        super().__init__(world.folder / "venire.db", world.clock)
        self._db.close()
        self._db, self.chance, self.crashed = FlakyDatabase(world), world.chance, False

    async def write(self, change, *arguments):
        with anyio.CancelScope(shield=True):  # as a thread would be
            await anyio.sleep(self.chance.choice((0.001, 0.001, 0.02, 0.3)))
        if self.crashed:
            raise Crash
        return self._change("store", change, arguments)

    write_concurrently = write


class World(ExitStack, httpx.AsyncBaseTransport):
    def __init__(self, seed, folder):
        super().__init__()
        self._runner = self.enter_context(asyncio.Runner(loop_factory=partial(VirtualLoop, 1e-5)))
        self.chance = chance = random.Random(seed)
        self.folder = folder
        start = 21_000 * DAY - chance.choice((0.2, 2, 10, 30, DAY / 2))
        self.clock = LoopClock(start, seed)
        self.clock.monotonic = self._runner.get_loop().time  # also between calls of `run`
        self.faults = chance.sample(FAULTS, chance.randint(1, 6))
        self.fault_rate = chance.choice((0, 0.05, 0.2, 0.6))
        self.store_fault_rate = chance.choice((0, 0, 0.05))
        self.concurrency = chance.choice((1, 4, 32))
        self.methods = dict(zip(("first", "second"), chance.choices(METHODS, k=2), strict=True))
        self.caps = {name: chance.choice((0.004, 0.02, 0.05, 1)) for name in self.methods}
        self.total_cap = chance.choice((0.03, 100))
        units = ["call"] if self.methods["second"] == "pairwise" else ["call", "trace", "session"]
        self.units = {"first": "call", "second": chance.choice(units)}
        self.redacts, self.is_a_file = chance.random() < 0.4, chance.random() < 0.7
        self.rows = [self.row(n, chance.randrange(40)) for n in range(chance.randint(1, 24))]
        # With free input and the longest output, a call costs all that was reserved for it.
        self.input_price, self.usual = chance.choice(((1, Answer()), (0, Answer(overbill=1))))
        self.provider = MockProvider(
            self._answer,
            prices=dict.fromkeys(MODELS, (self.input_price, 5)),
            clock=self.clock,
            latency=lambda _: chance.choice((0.01, 0.3, 2)),
        )
        self.environ = {}
        for n in range(len(MODELS)):
            self.environ |= {f"URL_{n}": f"http://127.0.0.{n + 1}", f"KEY_{n}": f"secret-key-{n}"}
        self.sent_to = set()
        self.verdicts_sold = Counter()
        self.cut_short = 0

    def run(self, coroutine):
        return self._runner.run(asyncio.wait_for(coroutine, 7200))

    def calm_down(self):
        self.fault_rate = self.store_fault_rate = 0
        self.caps, self.total_cap = dict.fromkeys(self.caps, 100), 100

    async def handle_async_request(self, request):
        keys = re.findall(r"secret-key-\d", f"{list(request.headers.values())} {request.url}")
        self.sent_to.add((request.url.host, *keys))
        return await self.provider.transport().handle_async_request(request)

    def config(self):
        return parse_config(self.settings(), base_dir=self.folder, environ=self.environ)

    def options(self, **more):
        return Options(
            self.concurrency, clock=self.clock, transport=self, environ=self.environ, **more
        )

    def store(self):
        """For the test's own use. It never fails."""
        return Store(self.folder / "venire.db", self.clock)

    async def worker(self, ending="finish", trial=False, **options):
        """One process's `score` of the rows."""
        plan, documents = self.config().plan, [("log", row) for row in self.rows]
        run = RunOptions(trial=trial, raw=RawRows() if self.is_a_file else None)
        items = Reader(units=plan.units).read_many(
            run.raw.hashed(documents) if run.raw else documents
        )
        items = run.raw.counted(items) if run.raw else items
        with suppress(Crash):
            return await self.score(ending, plan, self.options(**options), items, run=run)

    async def score(self, ending, plan, options, items, **more):
        with SlowStore(self) as store:
            pipeline = Pipeline(plan, store, options)
            return await score(pipeline, items, watch=partial(self._end, ending, store), **more)

    async def _end(self, ending, store, scoring):
        await anyio.sleep(self.chance.expovariate(1 / 4))
        if ending == "halt":
            scoring.interrupt()
        elif ending != "finish":
            self.cut_short += 1
            store.crashed = ending == "crash"
            scoring.cancel_scope.cancel()

    def row(self, n, number):
        """Every id begins with the number from which its right verdict follows."""
        a, b = ("BETTER", "WORSE") if is_good(number) else ("WORSE", "BETTER")
        ids = {"id": f"{number}/{n}", "trace_id": f"{number}/t{n}", "session_id": f"{number}/s"}
        texts = {"response": self.response(number), "response_a": a, "response_b": b}
        return ids | texts | {"prompt": f"Question <<{number}>> of {PLANTED[0]}"}

    def to_judge(self):
        """Each evaluator's records by id, with their draws. A call has that of its trace."""
        keys = {"call": "id", "trace": "trace_id", "session": "session_id"}
        return {
            (name, row[keys[unit]]): draw_of(row["session_id" if unit == "session" else "trace_id"])
            for name, unit in self.units.items()
            for row in self.rows
        }

    def number_of(self, name):
        return int(name.split("/")[0])

    def response(self, number):
        return f"<<{number}>> card {PLANTED[1]}" + " word" * (number % 4) ** 5

    def _answer(self, request):
        if "BETTER" in request.text:
            verdict = "AB"[request.text.index("BETTER") > request.text.index("WORSE")]
        elif numbers := re.findall(r"<<(\d+)>>", request.text):
            verdict = is_good(int(numbers[-1]))
        else:
            return self.usual  # a probe of a seat that seems to be down
        answer = self.chance.choice(self.faults) if self.chance.random() < self.fault_rate else None
        if isinstance(answer, Failure) or (answer and answer.text):
            return answer
        self.verdicts_sold[evaluator_of(request), request.model, request.text] += 1
        answer = answer or self.usual
        return replace(answer, verdict=verdict, reason=f"It says: {request.text[:150]}")

    def settings(self):
        evaluators = [
            {
                "id": name,
                "unit": self.units[name],
                "sample_rate": 1,
                "max_usd_per_day": self.caps[name],
                "judge": {
                    "external": "allow",
                    "criteria": f"Is it [{name}]?",
                    **self._judge(method),
                },
            }
            for name, method in self.methods.items()
        ]
        evals = settings(*evaluators, max_usd_per_day=self.total_cap, redact=self.redacts)
        return evals | {"dashboard": {"capture": {"request": True, "response": True}}}

    def _judge(self, method):
        price = {"input_per_mtok": self.input_price, "output_per_mtok": 5}
        seats = [
            seat(model, endpoint_env=f"URL_{n}", api_key_env=f"KEY_{n}", timeout="5s", price=price)
            for n, model in enumerate(MODELS)
        ]
        if method in ("panel", "early-stop"):
            return {
                "method": "panel",
                "panel": {"members": seats[:3], "early_stop": method != "panel"},
            }
        one = seats[crc32(method.encode()) % len(seats)]
        return one | ({"self_consistency_k": 3} if method == "samples" else {"method": method})


def evaluator_of(request):
    return "first" if "[first]" in request.instructions else "second"
