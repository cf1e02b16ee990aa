"""What the tests of batches share."""

import zlib

from clocks import LeapingClock
from support import JUDGE, judge, settings

from venire.mock import MockProvider
from venire.store import Store
from venire.store.judging.batches import all_batches

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "openai": "gpt-6-luna",
    "gemini": "gemini-3.5-flash-lite",
    "mistral": "mistral-large-4",
}


def by_text(request):
    """Seats that mostly agree, and always say the same of the same text."""
    truth = zlib.crc32(request.text.encode()) % 3 > 0
    errs = zlib.crc32((request.model + request.text).encode()) % 10 == 0
    return truth != errs


def mock(responder=by_text, seconds=0, **more):
    provider = MockProvider(responder, clock=LeapingClock(), **more)
    provider.batches.seconds = seconds
    return provider


def cascade(*stages):
    return {
        "id": JUDGE,
        "sample_rate": 1,
        "max_usd_per_day": 5,
        "cascade": {"stages": list(stages)},
    }


def stage(name, block, **more):
    return {"id": name, "judge": {"external": "allow", **block}, **more}


def config_for(vendor, **more):
    return settings(judge(model=MODELS[vendor], **more))


async def leave_open(project, provider, records, config=None, **options):
    """Submit, and press Ctrl-C at the first wait."""
    seconds, provider.batches.seconds = provider.batches.seconds, None
    provider.clock.on_sleep = lambda: project.scoring.interrupt()
    summary = await project.score(provider, records, config, batch=True, **options)
    provider.clock.on_sleep, provider.batches.seconds = None, seconds
    return summary


def stored_batches(project):
    with Store(project.store) as store, store.reading() as db:
        return all_batches(db)


def result(summary):
    return summary.evaluators[JUDGE]


def verdicts(project):
    return [(o.req_id, o.status, o.passed, o.winner) for o in project.last_outcomes]


def left_at_provider(provider):
    inline = [job for job in provider.batches.jobs if job.vendor.name in ("anthropic", "gemini")]
    return [*provider.batches.files, *(job.id for job in inline if not job.deleted)]
