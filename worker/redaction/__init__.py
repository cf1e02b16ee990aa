"""Replaces personal data with placeholders: `evals.redact`."""

from venire.redaction.rules import KINDS, PLACEHOLDER, Kind, Redaction

__all__ = ["KINDS", "PLACEHOLDER", "Kind", "Redaction"]
