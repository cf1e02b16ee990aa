"""A report as one file that needs nothing else."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256

from markupsafe import Markup

from venire.config.schema.settings import Evals
from venire.evidence.reports.report import Question
from venire.evidence.reports.tracked import Tracked
from venire.service.dashboard.overview import card_of
from venire.service.dashboard.rendering import ASSETS, render
from venire.service.dashboard.texts import Log, texts_of
from venire.store import Database
from venire.store.judging.rollups import EVER
from venire.store.reporting.browsing import newest_outcomes

MOST_EXAMPLES = 25


def html_report(
    db: Database, tracked: Sequence[Tracked], question: Question, evals: Evals, log: Log | None
) -> bytes:
    since, until, model, tag = question.since, question.until, question.model, question.tag
    sections = []
    for each in sorted(tracked, key=lambda it: it.is_check):
        scope = replace(each.scope, since=since, until=until, model=model, tag=tag)
        failing = newest_outcomes(db, scope, {"passed": 0}, MOST_EXAMPLES, reach=2**62).outcomes
        texts = texts_of(db, log, [it.req_id for it in failing])
        sections.append((card_of(db, each, question, evals), failing, texts))
    style = ASSETS["style.css"][0].replace(b"\r\n", b"\n")  # as a browser reads it, to hash it
    return render(
        "report",
        role=None,
        sections=sections,
        question=question,
        moments={
            name: datetime.fromtimestamp(moment, UTC)
            for name, moment in (("made", db.now), ("from", since), ("before", until))
            if 0 <= moment < EVER
        },
        style=Markup(style.decode()),
        style_hash=b64encode(sha256(style).digest()).decode(),
    )
