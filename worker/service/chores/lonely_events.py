"""Takes in the log events of calls whose span never came."""

from contextlib import suppress

from venire.service.context import Service
from venire.service.problems import Problem
from venire.service.schedule import Chore


async def release(service: Service) -> None:
    if service.intake:
        with suppress(Problem):  # they keep until there is room
            await service.intake.calls.release()


chore = Chore(release, every=0.5)
