"""Compiles what a judge is asked: its method, with the user's prompt, variables and examples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from venire import judges
from venire.config.compile.examples import read_examples
from venire.config.compile.wording import check_wording
from venire.config.problems import Findings, KeyPath, suggest
from venire.config.schema.evaluators import JudgeBlock, SidecarJudgeBlock
from venire.judges import Method, Rubric
from venire.judges.methods.examples import add_examples
from venire.judges.methods.pointwise import PassFail
from venire.judges.templates import OF_A_PAIR, OF_A_RESPONSE, OF_AN_ACCOUNT, Variables
from venire.redaction import Redaction

# Each key that only some methods take, and those methods.
_ONLY_FOR = {
    "rubric": ("pointwise-rubric",),
    "categories": ("classify",),
    "passes": ("classify",),
    "threshold": ("claims", "pointwise-bool", "reference"),
    "reason": ("pointwise-bool", "reference", "pointwise-rubric", "pairwise", "classify"),
    "yes_fails": ("pointwise-bool", "reference", "checklist"),
}
_FOR_SIDECARS = ("pointwise-bool", "pointwise-rubric", "reference", "pairwise")


def method_name(block: JudgeBlock | SidecarJudgeBlock) -> str:
    if isinstance(block, JudgeBlock) and block.method == "panel":
        return block.panel.method if block.panel else "pointwise-bool"
    return block.method


@dataclass(frozen=True)
class MethodCompiler:
    rubrics: Mapping[str, Rubric]
    folder: Path  # of the configuration
    redaction: Redaction | None
    findings: Findings

    def methods(
        self, block: JudgeBlock | SidecarJudgeBlock, at: KeyPath, known_as: str, unit: judges.Unit
    ) -> dict[str, Method]:
        """A checklist's methods by criterion. Any other judge has one, under "".

        `known_as` may be the id of a built-in judge, whose question is then the default.
        """
        name = method_name(block)
        for key, takers in _ONLY_FOR.items():
            if block.given(key) and name not in takers:
                listed = " or ".join(f"`method: {it}`" for it in takers)
                self.findings.error((*at, key), f"Is only for {listed}. Set that, or remove this.")
        pointers = OF_A_RESPONSE if unit == "call" else OF_AN_ACCOUNT
        variables = Variables(OF_A_PAIR if name == "pairwise" else pointers)
        texts = _Texts(variables, at, self.findings)
        if isinstance(block, JudgeBlock) and name == "checklist":
            methods = self._checklist(block, texts, at)
        else:
            methods = {"": self._single(name, block, texts, at)}
        if name == "pointwise-bool" and known_as in judges.JUDGES and not texts.written:
            methods = {"": judges.JUDGES[known_as]()}
        if unit != "call":
            methods = {criterion: method.for_units() for criterion, method in methods.items()}
        if isinstance(block, SidecarJudgeBlock) or _seats_a_sidecar(block):
            self._check_for_sidecar(name, block, variables, at)
        for method in methods.values():
            method.require(variables.used)
        check_wording(texts.written, block, next(iter(methods.values())), at, self.findings)
        if isinstance(block, JudgeBlock) and block.reason != "always":
            self._limit_reasons(methods.get(""), block, at)
        if isinstance(block, JudgeBlock) and block.examples:
            with self.findings.catching((*at, "examples")):
                examples = read_examples(block.examples, self.folder, self.redaction)
                for method in methods.values():
                    add_examples(method, examples)
        if isinstance(block, JudgeBlock) and block.given("threshold") and name != "claims":
            self._set_threshold(methods.get(""), block, at)
        return methods

    def _limit_reasons(self, method: Method | None, block: JudgeBlock, at: KeyPath) -> None:
        if method is None or method_name(block) not in _ONLY_FOR["reason"]:
            return
        if block.reason == "fails" and (method.scale.is_pair or not method.scale.has_pass):
            self.findings.error((*at, "reason"), "This judge has no fails. Write always or never.")
        method.limit_reasons(block.reason)

    def _set_threshold(self, method: Method | None, block: JudgeBlock, at: KeyPath) -> None:
        if not isinstance(method, PassFail):
            return
        seats = block.panel.members if block.panel else [block]
        if not all((seat.options or {}).get("logprobs") for seat in seats):
            message = "Needs the verdict's probability. Add `options: {logprobs: true}`."
            self.findings.error((*at, "threshold"), message)
        if not 0 < block.threshold < 1:
            message = "Is the least probability of a pass, so it must be above 0 and under 1."
            self.findings.error((*at, "threshold"), message)
        method.set_threshold(block.threshold)

    def _single(
        self, name: str, block: JudgeBlock | SidecarJudgeBlock, texts: "_Texts", at: KeyPath
    ) -> Method:
        if isinstance(block.criteria, dict):
            message = "Named criteria need `method: checklist`. Set that, or write one text."
            raise self.findings.fatal((*at, "criteria"), message)
        criteria = block.criteria and texts.fill(block.criteria, "criteria")
        own = block if isinstance(block, JudgeBlock) else JudgeBlock.model_construct()
        prompt = own.prompt and texts.fill(own.prompt, "prompt")
        if name == "pointwise-rubric":
            return judges.rubric(self._rubric(block, criteria, texts, at), prompt=prompt)
        if name == "pairwise":
            return judges.pairwise(criteria, prompt=prompt)
        if name == "claims":
            return judges.claims(criteria, threshold=own.threshold, prompt=prompt)
        if name == "classify":
            if not own.categories:
                message = "Is required by `classify`. Describe each, as `NAME: text`."
                raise self.findings.fatal((*at, "categories"), message)
            categories = texts.fill_each(own.categories, "categories")
            with self.findings.catching((*at, "categories")):
                return judges.classify(categories, criteria, passes=own.passes or (), prompt=prompt)
        if isinstance(own.yes_fails, tuple) or (own.yes_fails and not (criteria or prompt)):
            message = "Must be true or false, beside a question of your own in `criteria`."
            raise self.findings.fatal((*at, "yes_fails"), message)
        build: Callable[..., Method] = judges.reference if name == "reference" else judges.pointwise
        return build(criteria, prompt=prompt, yes_fails=own.yes_fails)

    def _rubric(
        self,
        block: JudgeBlock | SidecarJudgeBlock,
        criteria: str | None,
        texts: "_Texts",
        at: KeyPath,
    ) -> Rubric:
        if block.rubric is None:
            message = "Is required by `pointwise-rubric`. Add `rubric: {id: helpfulness}`."
            raise self.findings.fatal((*at, "rubric"), message)
        if (rubric := self.rubrics.get(block.rubric.id)) is None:
            message = f"No rubric has this id. {suggest(block.rubric.id, self.rubrics)}"
            raise self.findings.fatal((*at, "rubric", "id"), message)
        levels = {level: texts.fill(text, "rubric") for level, text in rubric.levels.items()}
        criteria = criteria or texts.fill(rubric.criteria, "rubric")
        return replace(rubric, criteria=criteria, levels=levels)

    def _checklist(self, block: JudgeBlock, texts: "_Texts", at: KeyPath) -> dict[str, Method]:
        if not isinstance(block.criteria, dict):
            message = "A checklist needs named criteria. Write each as `NAME: text`."
            raise self.findings.fatal((*at, "criteria"), message)
        criteria = texts.fill_each(block.criteria, "criteria")
        prompt = block.prompt and texts.fill(block.prompt, "prompt")
        with self.findings.catching((*at, "yes_fails")):
            yes_fails = criteria if block.yes_fails is True else block.yes_fails or ()
            return judges.checklist(criteria, yes_fails=yes_fails, prompt=prompt)

    def _check_for_sidecar(
        self, name: str, block: JudgeBlock | SidecarJudgeBlock, variables: Variables, at: KeyPath
    ) -> None:
        keys = list(filter(block.given, ("prompt", "examples", "yes_fails", "reason", "threshold")))
        keys += ["criteria"] * bool(variables.used) + ["method"] * (name not in _FOR_SIDECARS)
        for key in keys:
            self.findings.error(
                (*at, key),
                f"A sidecar is sent only plain `criteria`, for {', '.join(_FOR_SIDECARS)}. "
                "Ask this of models alone.",
            )


class _Texts:
    """Fills in the texts of one judge, and keeps each as it was written, by its key."""

    def __init__(self, variables: Variables, at: KeyPath, findings: Findings) -> None:
        self.written: list[tuple[KeyPath, str]] = []
        self._variables = variables
        self._at = at
        self._findings = findings

    def fill(self, text: str, *keys: str) -> str:
        self.written.append((keys, text))
        with self._findings.catching((*self._at, *keys)):
            return self._variables.fill(text)

    def fill_each(self, texts: Mapping[str, str], key: str) -> dict[str, str]:
        return {name: self.fill(text, key, name) for name, text in texts.items()}


def _seats_a_sidecar(block: JudgeBlock) -> bool:
    return bool(block.panel and any(it.sidecar_endpoint_env for it in block.panel.members))
