"""Replaces personal data with placeholders: `evals.redact`."""

from venire.redaction.rules import KINDS, Kind, Redaction

__all__ = ["KINDS", "Kind", "Redaction"]
