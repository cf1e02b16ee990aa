"""`--junit` and `--markdown`. Without them, nothing heavy is imported."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from venire.budget import format_usd
from venire.cli.ci.result import Result, Section
from venire.cli.exporting import Kind, OutputFile
from venire.cli.output import warn
from venire.core import SetupError
from venire.evidence.gate import UNRELIABLE, Finding, Floors, Gate
from venire.store import Store

if TYPE_CHECKING:
    from venire.cli.ci.quoting import SampledRecords
    from venire.cli.ci.sections import Draft
    from venire.config import Storage
    from venire.evidence.reports.report import Reports
    from venire.pipeline.scoring.comparing import Compared
    from venire.pipeline.scoring.summary import Summary
    from venire.plan import Plan
    from venire.redaction import Redaction
    from venire.sources import Item
    from venire.store.reporting.counts import Scope

T = TypeVar("T")

_UNFINISHED = Finding(UNRELIABLE, "The command did not finish. Its output says why.")


def explained(gate: Gate) -> int:
    """Says why the gate does not pass, and returns the exit status."""
    for finding in gate.findings:
        warn(str(finding))
    return gate.status


class _Output:
    def __init__(
        self, path: Path, start: str, render: Callable[[Result], str], inputs: Sequence[object]
    ) -> None:
        if str(path) == "-":
            raise SetupError("--junit and --markdown take the name of a file.")
        # Other commands of the step write there too, and the runner must be able to read it.
        self._is_summary = path == Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))
        kind = Kind(
            "is not an earlier result of its kind",
            lambda head: self._is_summary or head.startswith(start.encode()),
        )
        self._file, self._render = OutputFile(path, kind, inputs), render
        self.is_replaced = not (self._is_summary or self._file.is_stream)

    def write(self, result: Result) -> None:
        with self._file.path.open("ab") if self._is_summary else self._file.open() as stream:
            stream.write(b"\n" * self._is_summary + self._render(result).encode())


class CiFiles:
    """Make it first. Until the command ends, its files say that it did not finish.

    So a crash or a bad configuration never leaves an earlier pass behind.
    """

    def __init__(
        self, command: str, junit: Path | None, markdown: Path | None, inputs: Sequence[object]
    ) -> None:
        self._command = command
        self._outputs: list[_Output] = []
        self._sampled: SampledRecords | None = None
        if junit:
            from venire.cli.ci.junit import START as XML
            from venire.cli.ci.junit import as_junit

            self._outputs.append(_Output(junit, XML, as_junit, [*inputs, markdown]))
        if markdown:
            from venire.cli.ci.markdown import START, as_markdown

            self._outputs.append(_Output(markdown, START, as_markdown, inputs))
        self.are_wanted = bool(self._outputs)
        for output in self._outputs:
            if output.is_replaced:
                output.write(Result(command, Gate([_UNFINISHED])))

    def noting(self, plan: "Plan", items: Iterable[T]) -> Iterable[T]:
        """Passes the items on, and keeps the text that may have to be quoted."""
        if not (self.are_wanted and plan.capture.reasons):
            return items
        from venire.cli.ci.quoting import SampledRecords

        self._sampled = self._sampled or SampledRecords()
        rate = max((it.sample_rate for it in plan.evaluators), default=0)
        return self._sampled.noting(items, rate)

    def write_summary(self, plan: "Plan", summary: "Summary", gate: Gate) -> None:
        if not self.are_wanted:
            return
        from venire.cli.ci.sections import of_summary

        spent = format_usd(sum(it.spent_usd for it in summary.evaluators.values()))
        note = f"Read {summary.read:,} records; {summary.unreadable:,} unreadable."
        with Store(plan.store) as store:
            with store.reading() as db:
                drafts = of_summary(db, summary)
            rules = plan.evaluators[0].redaction
            notes = [f"{note} This run cost {spent}."]
            self._write(store, drafts, (), rules, plan.capture.reasons, gate, notes)

    def write_comparison(self, plan: "Plan", compared: "Compared", gate: Gate) -> None:
        if not self.are_wanted:
            return
        from venire.cli.ci.sections import of_comparison
        from venire.cli.printing.comparison import what_was_read

        notes = [" ".join(what_was_read(compared.comparison))] if compared.comparison else []
        with Store(plan.store) as store:
            with store.reading() as db:
                drafts = of_comparison(db, compared)
            rules = plan.evaluators[0].redaction
            self._write(store, drafts, (), rules, plan.capture.reasons, gate, notes)

    def write_report(
        self,
        storage: "Storage",
        scopes: Mapping[str, "Scope"],
        reports: "Reports",
        floors: Floors,
        log: Iterable["Item"],
        gate: Gate,
    ) -> None:
        from venire.cli.ci.sections import of_reports
        from venire.cli.loading import open_store

        redact = storage.settings.evals.redact
        with open_store(storage) as store:
            with store.reading() as db:
                drafts = of_reports(db, scopes, reports, floors)
            rules = redact.rules if redact else None
            self._write(store, drafts, log, rules, storage.capture.reasons, gate, [])

    def _write(
        self,
        store: Store,
        drafts: Mapping[str, "Draft"],
        log: Iterable["Item"],
        redaction: "Redaction | None",
        reasons: bool,
        gate: Gate,
        notes: Sequence[str],
    ) -> None:
        from venire.cli.ci.quoting import Quoter, keys_in

        rows = [draft.rows for draft in drafts.values()]
        if self._sampled:
            log = self._sampled.with_ids({req_id for req_id, _ in keys_in(rows)})
        quoter = Quoter(store, rows, log, redaction, reasons)
        if self._sampled:
            self._sampled.close()
        sections = [
            Section(name, it.figures, it.total, list(map(quoter.quote, it.rows)))
            for name, it in drafts.items()
        ]
        for output in self._outputs:
            output.write(Result(self._command, gate, sections, notes))
