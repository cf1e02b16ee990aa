"""A labeller's note can quote the judged text, so it is redacted or left out as a reason is.

Unlike a reason it does not expire: a person wrote it, and nothing can make it again.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from venire.plan import Plan
from venire.store import Database
from venire.store.evidence.labels import Label
from venire.store.judging.redaction_key import ensure_key

LONGEST_NOTE = 2000  # characters


def with_notes_as_kept(db: Database, plan: Plan, labels: Sequence[Label]) -> Sequence[Label]:
    """Each note redacted and cut to length, or left out. Needs a write transaction."""
    if not any(label.note for label in labels):
        return labels
    if not plan.capture.reasons:
        return [replace(label, note=None) for label in labels]
    notes = [label.note for label in labels]
    if rules := plan.evaluators[0].redaction if plan.evaluators else None:
        from venire.redaction.redactor import Redactor  # compiling its patterns takes a while

        redactor = Redactor(rules, ensure_key(db))
        notes = [note and redactor.text(note) for note in notes]
    return [replace(it, note=note and _cut(note)) for it, note in zip(labels, notes, strict=True)]


def _cut(note: str) -> str:
    note = note.replace("\r\n", "\n").strip()
    return note if len(note) <= LONGEST_NOTE else f"{note[: LONGEST_NOTE - 1]}…"
