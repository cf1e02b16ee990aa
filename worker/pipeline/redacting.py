"""The step after selection: free checks run on the true text, and then that is redacted."""

import secrets
from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from venire.judges import Record
from venire.pipeline.selection import code_checks
from venire.plan import Evaluator
from venire.redaction import PLACEHOLDER
from venire.store import Store
from venire.store.judging.identity import answer_hash, hash_prompt, question_hash
from venire.store.judging.redaction_key import KEY_BYTES, ensure_key, stored_key

T = TypeVar("T")


class RedactionStep:
    """Changes nothing unless `evals.redact` is set."""

    def __init__(
        self, evaluators: Sequence[Evaluator], store: Store | None, *, read_only: bool = False
    ) -> None:
        self.redactor = None
        if rules := evaluators[0].redaction if evaluators else None:
            from venire.redaction.redactor import Redactor  # compiling its patterns takes a while

            self.redactor = Redactor(rules, _key(store, read_only))

    def __call__(self, record: Record, evaluators: Iterable[Evaluator]) -> Record:
        """`evaluators` are those that will get the record."""
        if self.redactor is None:
            return record
        checks = (check for it in evaluators for check in code_checks(it.judge))
        return _with_hashes(self.redactor.record(record, checks), record)

    def before_joining(self, part: Record, evaluators: Iterable[Evaluator]) -> Record:
        """For a call that came in parts. Checks that could turn on another part do not run.

        Its model and tags may be still to come, and its question may have waited, redacted.
        """
        if self.redactor is None:
            return part
        checks = [check for it in evaluators for check in code_checks(it.judge)]
        checks = [check for check in checks if not check.sees_metadata]
        if _has_placeholder([turn.tool_calls for turn in part.messages]):
            checks = [check for check in checks if not check.reads_tool_calls]
        return _with_hashes(self.redactor.record(part, checks, force=self.has_begun(part)), part)

    def after_joining(self, record: Record, evaluators: Iterable[Evaluator]) -> Record:
        """Its parts waited, redacted, so a check that a placeholder could sway refuses it."""
        if self.redactor is None or record.original or not _has_placeholder(record):
            return self(record, evaluators)
        checks = [check for it in evaluators for check in code_checks(it.judge)]
        checks = [check for check in checks if not _has_placeholder(check.verbatim(record))]
        return self.redactor.record(record, checks, force=True)

    def has_begun(self, record: Record) -> bool:
        """Whether its question was redacted, while that waited in the store for the answer."""
        return self.redactor is not None and _has_placeholder(record.turns)

    def data(self, value: T) -> T:
        """For text that has to be stored before it is a record."""
        return self.redactor.data(value) if self.redactor else value


def _with_hashes(redacted: Record, as_read: Record) -> Record:
    if redacted.original is None or as_read.original:
        return redacted
    hashes = {"prompt_hash": hash_prompt(as_read), "answer_hash": answer_hash(as_read)}
    original = replace(redacted.original, question_hash=question_hash(as_read), **hashes)
    return replace(redacted, original=original)


def _has_placeholder(value: object) -> bool:
    return bool(PLACEHOLDER.search(msgspec.json.encode(value).decode()))


def _key(store: Store | None, read_only: bool) -> bytes:
    if store and not read_only:
        with store.writing() as db:
            return ensure_key(db)
    if store:
        with store.reading() as db:
            if key := stored_key(db):
                return key
    return secrets.token_bytes(KEY_BYTES)  # nothing will be sent or stored
