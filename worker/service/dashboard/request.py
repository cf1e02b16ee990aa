"""The page of one request."""

from typing import Any

from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.reporting.browsing import outcomes_of


def one_request(db: Database, log: LogIndex | None, req_id: str, content: str) -> dict[str, Any]:
    """One request's outcomes. If its id has several contents, the latest is the default."""
    outcomes = outcomes_of(db, req_id)
    if not outcomes:
        detail = "No outcome has this request id. It may not have been sampled, or judged yet."
        raise HttpProblem(404, "not_found", detail)
    contents = list(dict.fromkeys(it.content_hash for it in outcomes if it.source == "venire"))
    if content not in contents:
        content = next(iter(contents), "")
    shown = [it for it in outcomes if it.source != "venire" or it.content_hash == content]
    texts = texts_of(db, log, [outcomes[0].req_id])
    return {
        "req_id": req_id,
        "outcomes": sorted(shown, key=lambda it: (not it.votes, it.evaluator)),
        "record": texts.get((outcomes[0].req_id, content)),
        "others": [other for other in contents if other != content],
    }
