"""Adds what logs and captured text know to the rows that `failures` reads from the store."""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from venire.cli.judged_text import Key, captured, logged
from venire.cli.output import warn
from venire.config.schema.settings import Evals
from venire.core import SetupError
from venire.evidence.reports.evaluators import KnownEvaluator
from venire.evidence.reports.failures import Example, Fail, Failures
from venire.redaction.redactor import Redactor
from venire.sources import read_records
from venire.store import Store
from venire.store.db.text import as_json
from venire.store.judging.facets import Redacting, facets_from, facets_of
from venire.store.judging.redaction_key import KEY_BYTES, stored_key
from venire.store.reporting.verdict_rows import VerdictRow


def only_one(evaluators: Sequence[KnownEvaluator], name: str) -> KnownEvaluator:
    """A checklist's id names all its criteria."""
    if len(evaluators) > 1:
        raise SetupError(f"`{name}` is several. Choose: {', '.join(it.name for it in evaluators)}.")
    return evaluators[0]


class FailedText:
    """The prompts and responses of a sample of fails."""

    def __init__(self, store: Store, fails: Sequence[Fail]) -> None:
        self._store = store
        self._keys = {(it.row.req_id, it.row.content_hash) for it in fails}
        self._texts = {key: (it.prompt, it.response) for key, it in captured(store, self._keys)}

    def read_logs(
        self,
        logs: Sequence[str],
        mapping: Mapping[str, str],
        rows: Sequence[VerdictRow],
        settings: Evals,
    ) -> list[VerdictRow]:
        """Returns the rows with the logs' facets, where they have the same id, text and time."""
        with self._store.reading() as db:
            secret = stored_key(db) or secrets.token_bytes(KEY_BYTES)
        own_rules = settings.redact and settings.redact.rules
        first, redact = own_rules and Redactor(own_rules, secret), Redacting(lambda: secret)
        places: defaultdict[Key, list[int]] = defaultdict(list)
        for place, row in sorted(enumerate(rows), key=lambda it: it[1].seq):
            places[row.req_id, row.content_hash].append(place)
        found = list(rows)
        for key, record in logged(read_records(logs, mapping, units=("trace", "session")), places):
            if key in self._keys:
                self._texts[key] = record.prompt, record.response
            facets = facets_of(record) or {}
            facets = redact(first.data(facets) if first else facets)
            ts = record.ts.timestamp() if record.ts else None
            for place in places[key]:
                if ts is None or abs(rows[place].ts - ts) < 0.001:
                    both = facets_from(rows[place].facets) | facets
                    found[place] = replace(rows[place], facets=as_json(both))
                    places[key].remove(place)
                    break
        if missing := sum(map(len, places.values())):
            warn(f"{missing:,} of {len(rows):,} verdicts are on rows that these logs do not have.")
        return found

    def added_to(self, found: Failures) -> Failures:
        themes = found.themes.with_examples(self._with_text) if found.themes else None
        return replace(found, examples=self._with_text(found.examples), themes=themes)

    def _with_text(self, examples: Sequence[Example]) -> list[Example]:
        texts = (self._texts.get((it.req_id, it.content_hash), (None, None)) for it in examples)
        pairs = zip(examples, texts, strict=True)
        return [replace(it, prompt=prompt, response=response) for it, (prompt, response) in pairs]
