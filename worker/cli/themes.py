"""`failures --themes`: two trials of an evaluator's own model, under its gate and its cap."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from venire.budget import format_usd, to_nanos
from venire.cli.exporting import OutputFile
from venire.cli.output import print_json, say, warn
from venire.cli.running import score_items
from venire.cli.theme_files import THEMES, read_themes, write_themes
from venire.config import load_config
from venire.core import SetupError
from venire.evidence.gate import CAP_REACHED, CAPPED
from venire.evidence.reports.failures import Example, Fail, Themes, count_themes
from venire.judges import Method, Record, judge
from venire.judges.methods.themes import (
    MOST_THEMES,
    OTHER,
    OTHER_MEANS,
    ProposeThemes,
    sort_into,
)
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import estimate
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.summary import Verdicts
from venire.pipeline.selection import draw
from venire.plan import Plan, Where
from venire.store import Store
from venire.store.admin.purge import purge_themes
from venire.store.judging.identity import hash_number
from venire.store.reporting.counts import Scope
from venire.store.reporting.themes import THEMES_METRIC, all_stored, save_themes, trial_id

MOST_READ = 60  # reasons from which the themes are proposed
_MOST_CHARS = 12_000  # of those together
_STAND_INS = {f"theme-{n}": "A failure mode. " * 10 for n in range(MOST_THEMES)}  # for a dry run


class ThemeFinder:
    def __init__(
        self,
        config: Path,
        store: Path | None,
        scope: Scope,
        options: Options,
        fails: Sequence[Fail],
        saved: Path | None,
        save: Path | None,
    ) -> None:
        """Raises `SetupError`, before anything is spent, if it could not be done."""
        self.exit_status = 0
        self._config = load_config(config, store=store)
        self._options, self._spent = options, 0.0
        self._scope, plan, name = scope, self._config.plan, scope.evaluator
        evaluator = next((it for it in plan.evaluators if it.id == name and it.sample_rate), None)
        seats = (
            [it for it in evaluator.judge.seats if it.provider != "sidecar"] if evaluator else []
        )
        if not (evaluator and seats):
            raise SetupError(
                f"--themes asks the judge's own model, so `{name}` must be in {config}, with a "
                "model and a `sample_rate` above 0."
            )
        if not all(it.reason for it in fails):
            raise SetupError(
                "--themes reads the judge's reasons, and these fails have none. Keep them with "
                "`dashboard.capture.reasons`, or longer with `dashboard.capture.ttl`."
            )
        self._evaluator, self._seat, self._fails = evaluator, seats[-1], fails
        self._given = saved and read_themes(saved)
        self._out = save and OutputFile(save, THEMES, [config, plan.store])

    def find(self) -> Themes | None:
        """Finds and stores them. None if there are none, and then `exit_status` is not 0."""
        found = self._find()
        with Store(self._config.plan.store, self._options.clock) as store:
            with store.writing() as db:
                is_whole = all_stored(db, {it.row.req_id for it in self._fails})
                if found and found.themes and is_whole:
                    save_themes(
                        db,
                        self._scope,
                        msgspec.json.encode(found.with_examples(_only_ids)).decode(),
                    )
            if is_whole:
                return found
            purge_themes(store, self._evaluator.account)
            store.scrub(vacuum=False)
        warn("A fail was purged in the meantime, so the themes are not kept. Run this again.")
        self.exit_status = 1
        return None

    def _find(self) -> Themes | None:
        if not (themes := self._given or self._propose()):
            return None
        themes = {**themes, OTHER: themes.get(OTHER, OTHER_MEANS)}
        if self._out:
            write_themes(self._out, self._config.settings, self._evaluator, self._seat, themes)
        records = self._reasons()
        outcomes, result = self._ask(self._sorting(themes), records)
        # Past a break, only reasons that were sorted before have a theme: no fair sample.
        theme_of = {it.req_id: it.category for it in outcomes}
        pairs = zip(self._fails, records, strict=True)
        done = [(f, it) for f, r in pairs if draw(r) < result.covers and (it := theme_of.get(r.id))]
        unsorted = Counter(result.causes)
        unsorted["not reached"] = len(records) - len(done) - unsorted.total()
        return Themes(count_themes(themes, done), len(records), dict(+unsorted), self._spent)

    def print_cost(self, as_json: bool) -> None:
        steps = [(self._sorting(self._given or _STAND_INS), self._reasons())]
        steps += [] if self._given else [(self._proposing(), [self._listing()])]
        costs = [
            cost
            for plan, records in steps
            for cost in estimate(plan, self._options, records).evaluators.values()
        ]
        names = ("calls", "likely_usd", "worst_usd")
        calls, likely, worst = (sum(getattr(cost, name) for cost in costs) for name in names)
        left = costs[0].cap_left_usd
        if as_json:
            print_json(dict(zip(names, (calls, likely, worst), strict=True), cap_left_usd=left))
            return
        say(
            f"Themes for {len(self._fails):,} fails would take {calls:,} calls to "
            f"{self._seat.model}: about {format_usd(likely)}, and at most {format_usd(worst)}."
        )
        say(f"The cap has {format_usd(left or 0)} left. Nothing was sent.")

    def _propose(self) -> dict[str, str] | None:
        outcomes, result = self._ask(self._proposing(), [self._listing()])
        if result.scored and not self.exit_status and (themes := outcomes[0].reason):
            return msgspec.json.decode(themes, type=dict[str, str])
        why = " ".join(result.examples.values()) or "Its reply is no longer stored."
        warn(f"{self._seat.model} proposed no themes. {why} You can give your own with --from.")
        self.exit_status = self.exit_status or 1
        return None

    def _ask(self, plan: Plan, records: Sequence[Record]) -> tuple[list[Outcome], Verdicts]:
        options, outcomes = self._options, list[Outcome]()
        if options.run_cap is not None:
            options = replace(options, run_cap=max(0, options.run_cap - to_nanos(self._spent)))
        run = RunOptions(trial=True, listed=False)
        summary = score_items(plan, options, records, outcomes.extend, run=run)
        (result,) = summary.evaluators.values()
        self._spent += result.spent_usd
        self.exit_status = summary.exit_status()
        if result.stopped:
            warn(result.stopped)
        if self.exit_status == CAPPED:
            warn(CAP_REACHED)
        return outcomes, result

    def _proposing(self) -> Plan:
        return self._plan(ProposeThemes(), reasons=True)

    def _sorting(self, themes: Mapping[str, str]) -> Plan:
        # Its reasons would quote the fails', where a purge of those would not find them.
        return self._plan(sort_into(themes), reasons=False)

    def _plan(self, method: Method, *, reasons: bool) -> Plan:
        plan = self._config.plan
        evaluator = replace(
            self._evaluator,
            id=trial_id(self._evaluator.account),
            metric=THEMES_METRIC,
            judge=judge(method, self._seat),
            sample_rate=1,
            where=Where(),
            unit="call",
            sharers=1,
        )
        capture = replace(plan.capture, request=False, response=False, reasons=reasons)
        return replace(plan, evaluators=(evaluator,), capture=capture)

    def _listing(self) -> Record:
        lines = (" ".join((it.reason or "").split()) for it in self._fails[:MOST_READ])
        text = "\n".join(lines)[:_MOST_CHARS]
        return Record(f"reasons-{hash_number(text)}", response=text)

    def _reasons(self) -> list[Record]:
        """Under ids of their own, so that no label is taken to be for one of them."""
        return [Record(f"reason-{it.row.seq}", response=it.reason) for it in self._fails]


def _only_ids(examples: list[Example]) -> list[Example]:
    """A copy of a reason would outlive the reason."""
    return [Example(it.req_id, it.content_hash, None) for it in examples]
