import re
from itertools import permutations
from pathlib import Path

import pytest
from config.samples import DROP, HAIKU, LARGE, LOCAL, LUNA, NONEMPTY, changed, judged, panel

from venire.budget import to_nanos
from venire.config.schema.block import Block
from venire.core import SetupError
from venire.evidence.judge_version import JudgeVersion
from venire.judges import Record, Verdict
from venire.plan import Capture, Where
from venire.transports import Usage

FULL = Path(__file__).with_name("full.yaml").read_text()
RECORD = Record("1", prompt="2+2?", response="four", reference="4")


def test_every_key_reaches_the_plan(load):
    plan = load(FULL).plan
    check, judge, tone, entailed, better, _ = plan.evaluators
    assert (plan.total_cap, plan.capture) == (to_nanos(10), Capture(True, True, False, 5400))
    assert (check.cap, check.metric, check.where) == (None, "code-output-nonempty", Where())
    assert (judge.cap, judge.metric, judge.sample_rate) == (to_nanos(2), "completion", 0.1)
    assert judge.where == Where(("grok-*",), ("prod",), ("chat",), tool_steps=True)
    [seat] = judge.judge.seats
    assert (seat.max_output_tokens, seat.timeout, seat.rpm, seat.tpm) == (700, 90, 50, 40000)
    assert (seat.options, seat.context_tokens) == ({"metadata": {"user_id": "evals"}}, 200_000)
    assert (tone.cap, tone.judge.scale.kind, tone.where.tool_steps) == (0, "rubric", False)
    assert better.judge.scale.kind == "pairwise"
    assert [price.cost(Usage(999, 999), 0) for price in entailed.prices.values()] == [0]
    assert all(set(e.prices) == set(e.judge.seats) for e in plan.evaluators)


def test_every_egress_path_is_listed(load):
    assert [(path.evaluator or path.path, path.to) for path in load(FULL).egress_paths] == [
        ("judge-task-completion", "api.anthropic.com"),
        ("tone", "api.mistral.ai"),
        ("tone", "api.openai.com"),
        ("tone", "the URL in SEAT_URL"),
        ("entailed", "the URL in NLI_URL"),
        ("better", "the URL in PAIRS_URL"),
        ("correct", "the URL in LOCAL_URL"),
        ("correct", "api.anthropic.com"),
        ("store", "the URL in DATABASE_URL"),
        ("evals.alerts", "the URL in SLACK_WEBHOOK_URL"),
        ("evals.otel_export", "the URL in COLLECTOR_URL"),
    ]


def test_absent_keys_take_their_defaults(parse):
    config = parse(judged(), validation={"auto_validate": {"interval": "0s"}})
    evals = config.settings.evals
    rules = evals.validation
    assert (rules.min_labels, rules.min_labels_per_class) == (50, 10)
    assert (rules.max_flip_rate, rules.require_iaa) == (0.3, False)
    assert (evals.validation.min_kappa, evals.validation.gold_sources) == (0.5, ("outcomes",))
    assert (evals.validation.auto_validate.interval, evals.pacing.enabled) == (24 * 3600, True)
    assert config.plan.evaluators[0].judge.seats[0].timeout == 60
    assert config.plan.capture == Capture() == Capture(False, False, True, 720 * 3600)
    assert config.settings.dashboard.capture.stated_ttl is None


def test_a_stored_validation_is_compared_by_the_written_keys_alone(parse):
    config = parse(judged(), validation={"min_kappa": 0.5})
    found = JudgeVersion.of(config.plan.evaluators[0]).fingerprint(config.settings.evals.validation)
    assert found == '{"metric":"judge-task-completion","min_kappa":0.5,"same_family":false}'


@pytest.mark.parametrize(
    ("metric", "keys", "gold", "warned"),
    [
        ("satisfied", {}, True, False),
        ("User_Satisfaction", {}, True, False),
        ("constraint-satisfaction", {}, False, True),
        ("dissatisfied", {}, False, True),
        ("constraint-satisfaction", {"user_satisfaction": False}, False, False),
        ("satisfied", {"user_satisfaction": False}, False, False),
        ("csat", {"user_satisfaction": True}, True, False),
        (
            "csat",
            judged(method="pointwise-rubric", rubric={"id": "user-satisfaction"}),
            True,
            False,
        ),
    ],
)
def test_feedback_is_gold_only_for_user_satisfaction(parse, metric, keys, gold, warned):
    config = parse(judged() | keys | {"metric": metric}, validation={"gold_sources": ["feedback"]})
    version = JudgeVersion.of(config.plan.evaluators[0])
    assert version.gold_sources(config.settings.evals.validation) == ("feedback",) * gold
    assert ["user_satisfaction" in warning for warning in config.warnings] == [True] * warned


def test_a_block_with_no_external_key_gets_no_egress(load):
    class Forgetful(Block):
        endpoint_env: str

    settings = load(FULL).settings
    assert "127.0.0.1" in settings.egress_for(settings.evals.alerts).hosts
    with pytest.raises(SetupError, match="no `external` key"):
        settings.egress_for(Forgetful(endpoint_env="SINK_URL"))


def test_only_the_settings_and_a_named_bucket_make_an_egress():
    root = Path(__file__).parents[2]
    makers = [
        path.relative_to(root).as_posix()
        for folder in ("worker", "transports", "judges", "budget")
        for path in (root / folder).rglob("*.py")
        for _ in re.findall(r"\bEgress\(", path.read_text("utf-8"))
    ]
    assert sorted(makers) == ["worker/config/schema/settings.py", "worker/sources/locations.py"]


@pytest.mark.parametrize(
    ("seat", "url", "provider"),
    [
        (LUNA, None, "openai"),
        (LARGE, None, "mistral"),
        (LOCAL, None, "openai-compatible"),
        (LOCAL, "http://127.0.0.1:1/v1/messages", "anthropic"),
        (LOCAL | {"provider": "azure"}, "http://127.0.0.1:1/v1/messages", "azure"),
    ],
)
def test_a_seat_speaks_its_own_vendors_wire(parse, seat, url, provider):
    config = parse(judged(seat), environ={"JUDGE_URL": url or ""})
    assert config.plan.evaluators[0].judge.seats[0].provider == provider


def test_a_price_of_ones_own_overrides_the_table(parse):
    def cost(entry):
        [price] = parse(entry).plan.evaluators[0].prices.values()
        return price.cost(Usage(1000, 1000), 1.8e9)

    assert cost(judged()) == to_nanos(0.006)
    assert cost(judged(price={"input_per_mtok": "0.5", "output_per_mtok": 2})) == to_nanos(0.0025)


def test_the_version_follows_only_what_can_change_a_verdict(parse):
    def version(entry, **options):
        return parse(entry, **options).plan.evaluators[0].version

    base = version(judged(LOCAL))
    assert base == version(judged(LOCAL), environ={"JUDGE_URL": "http://127.0.0.1:1/v1/messages"})
    assert base == version(judged(LOCAL, timeout="5s", rpm=1, method="pointwise-bool"))
    assert base == version(changed(judged(LOCAL), sample_rate=0.5, max_usd_per_day=9))
    edits = [
        {"criteria": "Is it polite?"},
        {"model": "other"},
        {"self_consistency_k": 3},
        {"method": "reference"},
        {"options": {"temperature": 0}},
        {"truncation": {"max_chars": 9000}},
    ]
    assert len({base, *(version(judged(LOCAL, **edit)) for edit in edits)}) == len(edits) + 1


def test_early_stop_asks_the_cheapest_first_whatever_the_written_order(parse):
    versions = set()
    for members in permutations((HAIKU, LUNA, LARGE)):
        [evaluator] = parse(panel(*members, early_stop=True)).plan.evaluators
        asked = {slot.model for slot in evaluator.judge.step(RECORD, {})}
        assert asked == {"gpt-6-luna", "mistral-large-4"}
        versions.add(evaluator.version)
    assert len(versions) == 1


def test_a_model_beside_a_panel_is_accepted_and_never_called(parse):
    beside = {"model": "grok-4", "api_key_env": "XAI_API_KEY", "timeout": "9s"}
    config = parse(panel(judge=beside), top={"tiers": ["grok-3"]})
    seats = config.plan.evaluators[0].judge.seats
    assert [seat.timeout for seat in seats] == [9, 9, 9]
    assert "grok-4" not in {seat.model for seat in seats}
    assert "XAI" not in str(config.unset_variables)


def test_an_unset_or_empty_variable_is_a_warning(parse):
    entry = judged(LOCAL, auth=DROP, api_key_env="JUDGE_KEY")
    [unset] = parse(entry, environ={"JUDGE_KEY": "k", "JUDGE_URL": " "}).unset_variables
    assert "JUDGE_URL is not set" in unset


def test_a_function_of_ones_own_is_a_check(parse, errors):
    checks = {"short": lambda record: len(record.response) < 3}
    [evaluator] = parse(NONEMPTY | {"id": "short"}, checks=checks).plan.evaluators
    verdict = evaluator.judge.step(RECORD, {})
    assert isinstance(verdict, Verdict)
    assert verdict.passed is False
    assert "`short`" in errors(parse, NONEMPTY, checks=checks)[0].message


def test_a_cascade_pays_only_for_what_its_check_leaves_open(load):
    judge = load(FULL).plan.evaluators[-1].judge
    settled = judge.step(RECORD, {})
    assert (settled.passed, settled.stage) == (False, "digits")
    slots = judge.step(Record("2", prompt="2+2?", response="4", reference="4"), {})
    assert {slot.model for slot in slots} == {"smollm2"}


@pytest.mark.parametrize("text", ["", "evals:", "evals: {rubrics: }", "evals: {rubrics: []}"])
def test_a_file_with_no_rubrics_gets_those_of_another(load, text):
    tone = {"id": "tone", "criteria": "Kind?", "levels": {1: "no", 2: "yes"}, "threshold": 2}
    assert [it.id for it in load(text, rubrics=[tone]).settings.evals.rubrics] == ["tone"]
