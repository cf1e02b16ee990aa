"""Takes in the log events of calls whose span never came."""

from contextlib import suppress

from venire.service.context import Service
from venire.service.http.problems import HttpProblem
from venire.service.schedule import PeriodicTask


async def release(service: Service) -> None:
    if service.intake:
        with suppress(HttpProblem):  # they keep until there is room
            await service.intake.calls.release()


chore = PeriodicTask(release, every=0.5)
