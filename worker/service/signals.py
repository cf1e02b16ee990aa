"""SIGTERM and Ctrl-C stop the daemon. SIGHUP reloads its configuration."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable

import anyio

from venire.config import Config
from venire.core import VenireError
from venire.service.daemon import Daemon

log = logging.getLogger(__name__)


async def run_with_signals(
    daemon: Daemon,
    listener: socket.socket,
    load: Callable[[], Config],
    announce: Callable[[], None],
) -> None:
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    # A handler runs in whatever context it interrupts, so it only wakes a task.
    stops = asyncio.Semaphore(0)
    handled = [signal.SIGTERM, signal.SIGINT]
    for number in handled:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stops.release))
    if sys.platform != "win32":
        handled.append(signal.SIGHUP)
        signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(hung_up.set))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # held during the start

    async def stop_when_asked() -> None:
        while await stops.acquire():
            daemon.stop()

    async def reload_when_asked() -> None:
        await daemon.ready.wait()
        _log_config(daemon.service.config, "started", "Started")
        announce()
        while True:
            await hung_up.wait()
            hung_up.clear()
            await _reload(daemon, load)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_when_asked)
        tasks.start_soon(reload_when_asked)
        await daemon.run(listener)
        tasks.cancel_scope.cancel()
    for number in handled:
        signal.signal(number, signal.SIG_IGN)  # the loop is about to close


async def _reload(daemon: Daemon, load: Callable[[], Config]) -> None:
    refused = {"action": "reload_refused"}
    try:
        config = await anyio.to_thread.run_sync(load)
        daemon.reload(config)
    except VenireError as error:
        log.error("The old configuration stays in force. %s", error, extra=refused)
    except Exception:
        log.exception("The old configuration stays in force.", extra=refused)
    else:
        _log_config(config, "reloaded", "Reloaded")


def _log_config(config: Config, action: str, message: str) -> None:
    rates = {each.id: each.sample_rate for each in config.plan.evaluators}
    idle = () if any(rates.values()) else ("No evaluator has a `sample_rate`: nothing is judged.",)
    for warning in (*config.warnings, *idle):
        log.warning("%s", warning, extra={"action": "config_warning"})
    log.info("%s.", message, extra={"action": action, "sample_rates": rates})
