"""Scripted judges and scripted labels, and the commands that meet them."""

import json
import re

import anyio
from reporting import venire
from support import JUDGE, rows, settings

from venire import Record
from venire.mock import MockProvider
from venire.store.evidence.copies import held_out
from venire.store.judging.identity import hash_prompt

CAPTURE = {"dashboard": {"capture": {"request": True, "response": True}}}


def truth(n):
    return n % 3 != 0


def wrong_every(step):
    """A judge that errs on one row in `step`."""
    return lambda n, _: truth(n) != (n % step == 1)


def number(request):
    return int(re.search(r"Question <(\d+)>", request.text)[1])


def score(project, records, verdict=lambda n, _: truth(n), config=None):
    config = config or settings()
    project.configure(config)
    provider = MockProvider(lambda request: verdict(number(request), request))
    records = rows(records) if isinstance(records, int) else records
    anyio.run(project.score, provider, records, config)


def label(project, labels, *options, said=truth, **more):
    """`labels` are rows, or the numbers of the rows to label as `said` has them."""
    written = [it if isinstance(it, dict) else {"id": f"r{it}", "label": said(it)} for it in labels]
    path = project.log([it | more for it in written], "labels.jsonl")
    done = venire(project, "label", path, "--json", *options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def validate(project, *options, id=JUDGE):
    done = venire(project, "validate", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)[id]


def statuses(result):
    return {segment["model"]: segment["status"] for segment in result["segments"]}


def is_development(n):
    prompt_hash = hash_prompt(Record("any", prompt=f"Question <{n}>"))
    return held_out(str(prompt_hash), "development")
