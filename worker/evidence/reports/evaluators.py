"""Lists the evaluators that reports and pages show, each at one version."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from venire.core import SetupError
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.reports.figures import grouped
from venire.plan import Evaluator
from venire.store.db.database import Database
from venire.store.judging.runs import Sample, StoredRun, find_run
from venire.store.reporting.counts import Scope, StoredVersion, stored_versions


@dataclass(frozen=True, slots=True)
class KnownEvaluator:
    """An evaluator that is configured or has stored outcomes, at the version to show."""

    name: str  # the evaluator's id, or `id/metric` if an external one needs telling apart
    judge_version: JudgeVersion
    external: bool = False  # its outcomes are sent in by another tool
    expected: bool = False  # it is configured to sample, so it should have outcomes
    is_check: bool = False  # a configured code check
    other_versions: dict[str, int] = field(default_factory=dict)  # their outcome counts
    sample: Sample | None = None  # to show one run, not the pooled traffic

    @property
    def scope(self) -> Scope:
        judge = self.judge_version
        return Scope(*judge.key, judge.metric if self.external else None, sample=self.sample)

    @property
    def can_be_labelled(self) -> bool:
        return self.judge_version.definition is not None and not self.is_check

    @property
    def can_be_validated(self) -> bool:
        """False for a code check, and for one of our judges that is no longer configured."""
        return self.external or self.can_be_labelled


def chosen_evaluators(
    db: Database,
    configured: Sequence[Evaluator],
    only: str | None,
    eval_ver: str | None,
    run: str | None,
) -> list[KnownEvaluator]:
    """Those of the run with this id or name, or else of the pooled traffic."""
    if run is None:
        return known_evaluators(db, configured, only, eval_ver)
    if eval_ver:
        raise SetupError("A run has its own versions, so --run takes no --eval-ver.")
    return evaluators_of_run(find_run(db, run), configured, only)


def known_evaluators(
    db: Database,
    configured: Sequence[Evaluator],
    only: str | None = None,
    eval_ver: str | None = None,
) -> list[KnownEvaluator]:
    """Each configured evaluator as it is configured, then the latest version of any other."""
    stored = grouped(stored_versions(db), lambda v: [(v.evaluator, v.metric * v.outside)])
    found = []
    for evaluator in configured:
        versions = stored.pop((evaluator.id, ""), [])
        if eval_ver not in (None, evaluator.version):
            stored[evaluator.id, ""] = versions
        elif versions or evaluator.sample_rate:
            others = _others(versions, evaluator.version)
            expected, is_check = evaluator.sample_rate > 0, not evaluator.judge.seats
            judge = JudgeVersion.of(evaluator)
            found.append(KnownEvaluator(evaluator.id, judge, False, expected, is_check, others))
    ids = [evaluator.id for evaluator in configured] + [name for name, _ in stored]
    for (name, metric), versions in sorted(stored.items()):
        if wanted := [version for version in versions if eval_ver in (None, version.eval_ver)]:
            last = wanted[-1]
            shown = f"{name}/{metric}" if metric and ids.count(name) > 1 else name
            judge = JudgeVersion(name, last.eval_ver, last.metric)
            others = _others(versions, last.eval_ver)
            found.append(KnownEvaluator(shown, judge, last.outside, other_versions=others))
    chosen = [
        each
        for each in found
        if only is None
        or only in (each.name, each.name.partition("/")[0], each.judge_version.evaluator)
    ]
    if not chosen and eval_ver is not None:
        raise SetupError(f"No outcome has the version {eval_ver}. `venire report` lists them.")
    if not chosen and only is not None:
        known = ", ".join(each.name for each in found[:20]) or "none"
        raise SetupError(f"No evaluator has the id `{only}`. There are: {known}.")
    return chosen


def evaluators_of_run(
    run: StoredRun, configured: Sequence[Evaluator], only: str | None = None
) -> list[KnownEvaluator]:
    """Each at the version that judged the run."""
    current = {(it.id, it.version): it for it in configured}
    found = []
    for name, sample in run.samples.items():
        if only in (None, name, name.partition("/")[0]):
            it = current.get((name, sample.eval_ver))
            judge = (
                JudgeVersion.of(it) if it else JudgeVersion(name, sample.eval_ver, sample.metric)
            )
            is_check = bool(it and not it.judge.seats)
            found.append(KnownEvaluator(name, judge, False, sample.rate > 0, is_check, {}, sample))
    if only and not found:
        raise SetupError(f"Run {run.id} has no `{only}`. It has: {', '.join(run.samples)}.")
    return found


def _others(versions: Sequence[StoredVersion], but: str) -> dict[str, int]:
    by_version = grouped(versions, lambda version: [version.eval_ver])
    return {name: sum(v.outcomes for v in same) for name, same in by_version.items() if name != but}
