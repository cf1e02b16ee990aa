"""Real daemons in virtual time, between a tracing tool that fails and the simulation's provider."""

from functools import partial
from itertools import count
from unittest.mock import AsyncMock, patch

import anyio
import httpx
from serving import TOKENS
from simulation import METHODS, PLANTED, Crash, SlowStore, World
from tool_mocks import TOOLS

from venire.service.context import ServiceContext
from venire.service.daemon import Daemon
from venire.service.http.tokens import Tokens
from venire.transports import RetryPolicy
from venire.transports.pool import ClientPool

TOOL_FAULTS = ("429", "503", "outage", "hang", "cut", "lost answer")


async def _on_the_loop(function, *arguments, **_):
    await anyio.lowlevel.checkpoint()
    return function(*arguments)


class DaemonWorld(World):
    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        chance = self.chance
        methods = [it for it in METHODS if it != "pairwise"]
        self.methods = {name: chance.choice(methods) for name in self.methods}
        self.units["second"] = chance.choice(("trace", "session"))
        self.had_money = chance.random() < 0.7  # else a cap may thin out the sample
        if self.had_money:
            self.caps, self.total_cap = dict.fromkeys(self.caps, 100), 100
        self.tool = self.enter_context(list(TOOLS.values())[seed % len(TOOLS)]())
        self.tool.now = self.clock.time
        self.environ |= self.tool.env | TOKENS
        self.tool_fault_rate, self.back_at = chance.choice((0, 0.05, 0.3)), 0
        self.calls, self.numbers, self.writes = [], {}, 0
        # Virtual time cannot wait for a thread or a socket.
        pool = partial(ClientPool, transport=httpx.MockTransport(self._tool_answers))
        self.enter_context(patch("venire.tracing_tools.ClientPool", pool))
        self.enter_context(patch("venire.service.daemon.HttpServer", lambda *_: AsyncMock()))
        self.enter_context(patch("anyio.to_thread.run_sync", _on_the_loop))
        self.enter_context(patch("tool_mocks._ids", count(1)))

    def calm_down(self):
        super().calm_down()
        self.tool_fault_rate = 0

    def number_of(self, name):
        return self.numbers[name.removeprefix("tr-")]

    def settings(self):
        found = super().settings()
        found["evals"]["evaluators"][1]["idle"] = "10s"
        tools = {"sources": [self.tool.block(poll="3s")], "sinks": [self.tool.block(reasons=True)]}
        return found | {"evals": found["evals"] | tools}

    async def traffic(self):
        """A trace may be stored long after it ended, and its root after its call."""
        chance, tool = self.chance, self.tool
        for _ in range(chance.randint(1, 7)):
            await anyio.sleep(chance.expovariate(1))
            number, ago = chance.randrange(6), chance.choice((1, 1, 100, 1000))
            call = tool.add(self.response(number), session=f"{number}/s", ago=ago, root=False)
            call.question += f" From {PLANTED[0]}"
            self.calls.append(call)
            self.numbers |= dict.fromkeys((call.id, call.trace, call.session), number)
            await anyio.sleep(chance.choice((0, 0, 4)))
            tool.spans.append(call.root)

    async def daemon(self, ending, seconds=None):
        config, options = self.config(), self.options(retry=RetryPolicy.UNTIL_RECOVERED)
        with SlowStore(self) as store, self.store() as reader:
            tokens = Tokens(self.environ, config.state_dir)
            daemon = Daemon(ServiceContext(config, options, tokens, store, reader))
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(daemon.run, None)
                    await anyio.sleep(seconds or self.chance.uniform(1, 25))
                    if ending == "crash":
                        self.cut_short += 1
                        store.crashed = True
                        tasks.cancel_scope.cancel()
                    else:
                        daemon.stop()
            except* Crash:
                pass

    async def _tool_answers(self, request):
        chance = self.chance
        await anyio.sleep(chance.choice((0.01, 0.01, 0.3)))
        fault = chance.choice(TOOL_FAULTS) if chance.random() < self.tool_fault_rate else None
        if fault == "outage":
            self.back_at = self.clock.time() + chance.choice((2, 20))
        if self.clock.time() < self.back_at:
            raise httpx.ConnectError("All connection attempts failed")
        if fault in ("429", "503"):
            return httpx.Response(int(fault), headers={"retry-after": "2"})
        before = list(self.tool.written.values())
        response = self.tool.respond_in_process(request)
        self.writes += not set(map(id, self.tool.written.values())) <= set(map(id, before))
        if fault == "hang":
            await anyio.sleep_forever()
        if fault == "lost answer":
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
        return httpx.Response(200, content=response.content[:-1]) if fault == "cut" else response
