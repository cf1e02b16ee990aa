"""Candidates: each is the user's own evaluator with another judge, compiled like any other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from venire import judges
from venire.budget import Nanos
from venire.config import Config, load_config, parse_config
from venire.config.document import read_document
from venire.config.problems import suggest
from venire.config.schema.evaluators import ModelBlock
from venire.core import SetupError
from venire.judges import Record
from venire.judges.checks.user import module_file
from venire.judges.scales import Scale
from venire.plan import Evaluator

Keys = dict[str, Any]  # as a configuration has them

_JUDGE_KEYS = ("judge", "sidecar", "sidecar_judge", "cascade")  # with none, it is a code check
_GRADER_KEYS = ("use", "params", *_JUDGE_KEYS)
_SHARED_WITH_MEMBERS = ("method", "panel", "model")
_MEMBER_KEYS = ModelBlock.model_fields.keys()
_SEPARATORS = (" | ", "|", "; ")


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    grader: Keys  # the keys of an evaluator that say how it judges
    evaluator: Evaluator
    account: str  # the evaluator whose daily cap its calls count against

    @property
    def is_check(self) -> bool:
        return not self.evaluator.judge.seats

    @property
    def single_model(self) -> Keys | None:
        """Its `judge` block, if that asks one model."""
        block: Keys | None = self.grader.get("judge")
        return block if block and "panel" not in block else None


class Candidates:
    """Builds the candidates for one evaluator of a configuration."""

    def __init__(self, path: Path, store: Path | None, name: str) -> None:
        self.path = path
        self.config = load_config(path, store=store)
        self.document: Keys = read_document(path).data
        self._store = store
        evaluator = _tunable(self.config, name)
        self.position = [it["id"] for it in self.document["evals"]["evaluators"]].index(name)
        self._entry: Keys = self.document["evals"]["evaluators"][self.position]
        self._rubrics: list[Keys] = []
        self.current = Candidate(name, grader_of(self._entry), evaluator, name)
        # A candidate may have the id of another evaluator here, and must not lift that one's cap.
        self.caps = {it.account: it.cap for it in self.config.plan.evaluators}
        self.total_cap = self.config.plan.total_cap

    def read(self, path: Path) -> list[Candidate]:
        """The evaluators of another configuration, under this one's gate and redaction."""
        theirs = load_config(path, rubrics=self.document["evals"].get("rubrics") or ())
        evals = self.config.settings.evals
        if not theirs.plan.evaluators:
            raise SetupError(f"{path} has no `evals.evaluators`. List the candidates there.")
        for key, own, other in (
            ("evals.redact", evals.redact, theirs.settings.evals.redact),
            ("egress.hosts", self.config.settings.egress.hosts, theirs.settings.egress.hosts),
        ):
            if other is not None and other != own:
                raise SetupError(f"Only {self.path} can set `{key}`. Move it there from {path}.")
        written, known = read_document(path).data["evals"], {it.id: it for it in evals.rubrics}
        for rubric, keys in zip(theirs.settings.evals.rubrics, written.get("rubrics") or ()):  # noqa: B905
            if known.get(rubric.id, rubric) != rubric:
                raise SetupError(f"The rubric {rubric.id} differs in {path}. Give it another id.")
            self._rubrics += [keys] * (rubric.id not in known)
        self.total_cap = _least(self.total_cap, theirs.plan.total_cap)
        for it in theirs.plan.evaluators:
            self.caps[it.account] = _least(self.caps.get(it.account), it.cap)
        found = []
        for entry in written["evaluators"]:
            grader = relocated(grader_of(entry), path.parent, self.path.parent)
            try:
                found.append(self.compile(entry["id"], grader, entry["id"]))
            except SetupError as error:
                raise SetupError(f"{path}: {entry['id']} cannot be a candidate. {error}") from None
        return found

    def document_with(self, grader: Keys) -> Keys:
        """The user's configuration, with this in place of the evaluator's judge."""
        entry = {key: it for key, it in self._entry.items() if key not in _GRADER_KEYS}
        entry |= {key: it for key, it in grader.items() if (key, it) != ("use", entry["id"])}
        unit = self.current.evaluator.unit
        if {unit, judges.default_unit(entry.get("use", entry["id"]))} != {"call"}:
            entry["unit"] = unit
        evals = dict(self.document["evals"])
        evals["evaluators"] = list(evals["evaluators"])
        evals["evaluators"][self.position] = entry
        named = {block.get("rubric", {}).get("id") for block in judge_blocks(grader)}
        if rubrics := [it for it in self._rubrics if it["id"] in named]:
            evals["rubrics"] = [*(evals.get("rubrics") or ()), *rubrics]
        return self.document | {"evals": evals}

    def compile(self, name: str, grader: Keys, account: str) -> Candidate:
        current, document = self.current.evaluator, self.document_with(grader)
        config = parse_config(document, base_dir=self.path.parent, store=self._store)
        evaluator = next(it for it in config.plan.evaluators if it.account == current.id)
        wanted = current.judge.scale
        if evaluator.id != current.id or _verdicts(evaluator.judge.scale) != _verdicts(wanted):
            raise SetupError(f"It must give one verdict, as {current.id} does: {wanted.in_words}.")
        return Candidate(name, grader, evaluator, account)

    def attempt(self, name: str, grader: Keys, account: str) -> list[Candidate]:
        """The candidate, or none if the configuration's rules do not allow it."""
        with suppress(SetupError):
            return [self.compile(name, grader, account)]
        return []

    def variant(self, base: Candidate, change: str, **keys: Any) -> list[Candidate]:
        """`base` with these keys of its `judge` or `sidecar` set, or with None removed."""
        kind = "sidecar" if "sidecar" in base.grader else "judge"
        block = {k: it for k, it in (base.grader[kind] | keys).items() if it is not None}
        name = block.get("model", kind) if base is self.current else base.name
        return self.attempt(f"{name}, {change}", base.grader | {kind: block}, base.account)

    def parts(self, whole: Candidate) -> list[Candidate]:
        """A cascade's stages and a panel's models, each as a judge of its own."""
        grader, found = whole.grader, []
        for stage in grader.get("cascade", {}).get("stages", ()):
            inherited = {"use": grader["use"]} if "use" in grader and "judge" in stage else {}
            found += self.attempt(stage["id"], inherited | grader_of(stage), whole.account)
        block = grader.get("judge", {})
        question = {k: it for k, it in block.items() if k not in _SHARED_WITH_MEMBERS}
        for member in block.get("panel", {}).get("members", ()):
            alone = question | member | {"method": block["panel"].get("method", "pointwise-bool")}
            found += self.attempt(member.get("model", ""), grader | {"judge": alone}, whole.account)
        return found + [part for it in found for part in self.parts(it)]

    def checks(self, records: Sequence[Record]) -> list[Candidate]:
        """The built-in checks that need no setting up, where these records suit them."""
        wanted: list[Keys] = []
        if references := [it.reference for it in records if it.reference is not None]:
            texts = [it for it in references if isinstance(it, str)]
            used = [it for it in _SEPARATORS if any(it in text for text in texts)]
            wanted += [{"use": "code-normalised-match"}, {"use": "code-contains"}]
            wanted += [{"use": "code-contains", "params": {"separator": it}} for it in used[:1]]
        responses = [(it.response or "").strip() for it in records]
        if not all(responses):
            wanted.append({"use": "code-output-nonempty"})
        if 2 * sum(it.startswith(("{", "[")) for it in responses) > len(responses):
            wanted.append({"use": "code-valid-json"})
        if self.current.evaluator.unit != "call":
            wanted += [{"use": "code-no-unhandled-tool-error"}, {"use": "code-no-tool-loop"}]
        names = [it["use"] + ", any reference" * ("params" in it) for it in wanted]
        account = self.current.account
        return [
            it for pair in zip(names, wanted, strict=True) for it in self.attempt(*pair, account)
        ]

    def panel(self, members: Sequence[Candidate]) -> list[Candidate]:
        """Their majority, if they are models that are asked the same question."""
        blocks = [it.single_model or {} for it in members]
        questions = [{k: v for k, v in it.items() if k not in _MEMBER_KEYS} for it in blocks]
        questions = [{"method": "pointwise-bool"} | it for it in questions]
        if any(it != questions[0] for it in questions):
            return []
        seats = [{k: v for k, v in it.items() if k in _MEMBER_KEYS} for it in blocks]
        panel = {"method": questions[0]["method"], "early_stop": True, "members": seats}
        grader = members[0].grader | {"judge": questions[0] | {"method": "panel", "panel": panel}}
        name = f"panel of {' + '.join(it.name for it in members)}"
        return self.attempt(name, grader, self.current.account)


def _tunable(config: Config, name: str) -> Evaluator:
    evaluators = [it for it in config.plan.evaluators if it.account == name.partition("/")[0]]
    if any(it.id != it.account for it in evaluators):
        raise SetupError("A checklist cannot be tuned. Make the criterion an evaluator of its own.")
    if not evaluators or evaluators[0].id != name:
        known = [it.id for it in config.plan.evaluators]
        raise SetupError(f"No evaluator is called {name[:80]!r}. {suggest(name, known)}")
    if not evaluators[0].judge.seats:
        raise SetupError(f"{name} is a code check, so there is no judge to tune.")
    return evaluators[0]


def _verdicts(scale: Scale) -> object:
    return scale.levels, [(it, scale.passes(it)) for it in scale.choices]


def _least(*caps: Nanos | None) -> Nanos | None:
    return min((cap for cap in caps if cap is not None), default=None)


def grader_of(entry: Mapping[str, Any]) -> Keys:
    """How an evaluator or a stage judges, in a form that keeps its meaning under any id."""
    grader = {key: entry[key] for key in _GRADER_KEYS if key in entry}
    if entry["id"] in judges.JUDGES or grader.keys().isdisjoint(_JUDGE_KEYS):
        return {"use": entry["id"]} | grader
    return grader


def _with_stages(grader: Keys) -> list[Keys]:
    return [grader, *grader.get("cascade", {}).get("stages", ())]


def judge_blocks(grader: Keys) -> Iterator[Keys]:
    for each in _with_stages(grader):
        yield from (each[key] for key in ("judge", "sidecar_judge") if key in each)


def relocated(grader: Keys, source: Path, target: Path) -> Keys:
    """Keys from a file in `source`, whose paths still hold in a file in `target`."""
    if source.resolve() == target.resolve():
        return grader
    grader = deepcopy(grader)
    for block in judge_blocks(grader):
        if isinstance(block.get("examples"), str):
            block["examples"] = str((source / block["examples"]).resolve())
    for each in _with_stages(grader):
        module, _, function = each.get("use", "").rpartition(":")
        if module and (file := module_file(module, source)).is_file():
            each["use"] = f"{file.resolve()}:{function}"
    return grader
