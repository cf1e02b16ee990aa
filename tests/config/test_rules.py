import pytest
from config.samples import (
    DROP,
    FREE,
    HAIKU,
    LARGE,
    LOCAL,
    LUNA,
    NONEMPTY,
    SIDECAR,
    TONE,
    cascade,
    changed,
    judged,
    panel,
)

FIRST = {"id": "first", "use": "code-output-nonempty", "settles": "fail"}
LAST = {"id": "last", "judge": judged(criteria="Is it right?")["judge"]}
PAIRS = {"id": "pairs", "judge": judged(method="pairwise")["judge"]}
PRICED = {"input_per_mtok": 1, "output_per_mtok": 1}


def named(model):
    return changed(LOCAL, model=model)


def sidecar_judge(**keys):
    return {"id": "mine", "sample_rate": 1, "sidecar_judge": SIDECAR | keys}


BAD_EVALUATORS = [
    (changed(NONEMPTY, sample_rate=DROP), "sample_rate", "required"),
    (changed(NONEMPTY, sample_rate=1.5), "sample_rate", "at most 1, but is 1.5"),
    (changed(NONEMPTY, sample_rate=True), "sample_rate", "a number"),
    (changed(NONEMPTY, sample_rate="10%"), "sample_rate", "no unit"),
    (changed(NONEMPTY, sample_rate=DROP, sample_rat=1), "sample_rat", "`sample_rate`?"),
    (changed(NONEMPTY, id="code-output-nonemty"), "id", "`code-output-nonempty`?"),
    (changed(NONEMPTY, id="two words"), "id", "letters"),
    (changed(NONEMPTY, id="judge-task-completion"), "judge", "needs"),
    (changed(NONEMPTY, use="nothing-like-it"), "use", "code-output-nonempty"),
    (changed(NONEMPTY, params={"x": 1}), "params", ""),
    (changed(NONEMPTY, where={"step": "last"}), "where.step", "'answer' or 'any'"),
    (changed(NONEMPTY, where={"tags": []}), "where.tags", "1 or more"),
    (changed(judged(), id="code-output-nonempty"), "judge", "code check"),
    (changed(judged(), id="my-own"), "id", "`criteria`"),
    (changed(judged(), params={}), "params", "code check"),
    (changed(judged(), criteria="Polite?"), "criteria", "inside `judge`"),
    (changed(judged(), sidecar=SIDECAR), "sidecar", "Keep one"),
    (changed(judged(), max_usd_per_day=DROP), "max_usd_per_day", "required"),
    (changed(judged(), max_usd_per_day=DROP, max_usd_per_dya=1), "max_usd_per_dya", "per_day`?"),
    (changed(judged(), max_usd_per_day=-1), "max_usd_per_day", "at least 0"),
    (changed(judged(), max_usd_per_day="inf"), "max_usd_per_day", "finite"),
    (changed(judged(), max_usd_per_day=None), "max_usd_per_day", "no value"),
    *((judged(external=e), "judge.external", "`external: allow`") for e in (DROP, True, "Allow")),
    *((judged(model=model), "judge.model", "Give") for model in (DROP, "", "oracle")),
    (judged(model="my-model"), "judge.model", "`endpoint_env`"),
    (judged(model="claude-unheard-of"), "judge.price", "no known price"),
    (judged(api_key_env=DROP), "judge.api_key_env", "required"),
    (judged(api_key_env="my_key"), "judge.api_key_env", "upper-case NAME"),
    (judged(endpoint_env="https://example.invalid"), "judge.endpoint_env", "never the URL"),
    (judged(endpoint_env=None), "judge.endpoint_env", "no value"),
    (judged(endpoint="https://example.invalid"), "judge.endpoint", "`endpoint_env`"),
    (judged(provider="azure", price=FREE), "judge.endpoint_env", "no address"),
    (judged(LOCAL, price=DROP), "judge.price", "0 is fine"),
    (judged(LOCAL, model="gpt-6-luna", endpoint_env=DROP), "judge.endpoint_env", "auth: none"),
    (judged(LOCAL, api_key_env="KEY"), "judge.auth", "Keep one"),
    (judged(method="listwise"), "judge.method", "'pairwise'"),
    (judged(method="pointwise-rubric"), "judge.rubric", "required"),
    (judged(method="pointwise-rubric", rubric={"id": "helpfullness"}), "judge.rubric.id", "mean"),
    (judged(rubric={"id": "helpfulness"}), "judge.rubric", "pointwise-rubric"),
    (judged(self_consistency_k=0), "judge.self_consistency_k", "at least 1"),
    (judged(timeout=30), "judge.timeout", "unit"),
    (judged(timeout="0s"), "judge.timeout", "longer"),
    (judged(context_tokens=500), "judge.max_output_tokens", "no room"),
    *((judged(options={k: 2}), f"judge.options.{k}", "cost") for k in ("n", "service_tier")),
    (judged(options={"seed": float("nan")}), "judge.options", "finite"),
    (judged(method="panel"), "judge.panel", "members"),
    (panel(judge=HAIKU) | {"judge": panel(judge=HAIKU)["judge"] | {"method": "reference"}},
     "judge.panel", "method: panel"),
    (panel(judge={"endpoint_env": "URL"}), "judge.endpoint_env", "beside a panel"),
    (panel(rule="unanimous"), "judge.panel.rule", "majority"),
    (panel(method="pointwise-rubric"), "judge.rubric", "required"),
    (panel(HAIKU, LUNA), "judge.panel.members", "at least 3"),
    (panel(HAIKU, LUNA, HAIKU), "judge.panel.members[2]", "members[0]"),
    (panel(*map(named, ("qwen3", "qwq", "qwen2"))), "judge.panel.members", "2 families"),
    (panel(HAIKU, LUNA, {}), "judge.panel.members[2]", "either"),
    (panel(HAIKU, LUNA, LARGE | {"sidecar_endpoint_env": "U"}), "judge.panel.members[2]", "either"),
    (panel(HAIKU, LUNA, {"model": "mistral-large-4"}), "judge.panel.members[2].api_key_env", "req"),
    (sidecar_judge(), "sidecar_judge.method", "required"),
    (sidecar_judge(method="pointwise-bool"), "sidecar_judge.method", "'reference'"),
    (sidecar_judge(method="pointwise-rubric"), "sidecar_judge.rubric", "required"),
    (sidecar_judge(method="reference", external=1), "sidecar_judge.external", "consent"),
    (sidecar_judge(method="reference", price=PRICED), "max_usd_per_day", "required"),
    (cascade(LAST), "cascade.stages", "2 or more"),
    (cascade(FIRST, LAST, max_usd_per_day=DROP), "max_usd_per_day", "required"),
    (cascade(FIRST, LAST | {"id": "first"}), "cascade.stages[1].id", "Repeats"),
    (cascade(changed(FIRST, settles=DROP), LAST), "cascade.stages[0].settles", "required"),
    (cascade(FIRST | {"settles": "tie"}, LAST), "cascade.stages[0].settles", "fail, pass"),
    (cascade(FIRST, LAST | {"min_margin": 1}), "cascade.stages[1].min_margin", "last stage"),
    (cascade(FIRST, PAIRS), "cascade.stages", "pairwise"),
]  # fmt: skip


@pytest.mark.parametrize(("entry", "path", "words"), BAD_EVALUATORS)
def test_one_mistake_in_an_evaluator_is_one_error(parse, errors, entry, path, words):
    [error] = errors(parse, entry)
    assert error.path == f"evals.evaluators[0].{path}"
    assert words in error.message


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


@pytest.mark.parametrize(
    ("path", "value", "below", "words"),
    [
        ("evals.enabled", True, "", "no master switch"),
        ("evals.evaluators", [NONEMPTY, NONEMPTY], "[1].id", "evaluators[0]"),
        ("evals.validation.min_kappa", 0.4, "", "at least 0.5, but is 0.4"),
        ("evals.validation.gold_sources", ["outcomes", "outcomes"], "", "Repeats"),
        ("evals.validation.gold_sources", ["models"], "[0]", "'feedback'"),
        ("evals.validation.selective_risk", 0, "", "above 0"),
        ("evals.validation.selective_risk", 1, "", "below 1"),
        ("evals.validation.auto_validate.interval", "-1h", "", "negative"),
        ("evals.validation.auto_validate.new_labels_threshold", 0, "", "at least 1"),
        ("evals.calibration.quality", {"enabled": True}, ".confidence", "required"),
        ("evals.calibration.quality.confidence", 1, "", "below 1"),
        ("evals.calibration.quality.min_n", 49, "", "at least 50"),
        ("evals.drift.detectors", ["psi-window-v1", "psi-window-v1"], "[1].id", "Repeats"),
        ("evals.drift.detectors", [""], "[0].id", "empty"),
        ("evals.rubrics", [TONE | {"threshold": 3}], "[0].threshold", "lowest score"),
        ("evals.rubrics", [TONE | {"threshold": 1}], "[0].threshold", "lowest score"),
        ("evals.rubrics", [TONE | {"levels": {1: "a", "x": "b"}}], "[0].levels.x", "whole"),
        ("evals.rubrics", [TONE, TONE], "[1].id", "Repeats"),
        ("evals.pacing.min_rate", 0, "", "above 0"),
        ("evals.alerts", {"endpoint_env": "HOOK_URL"}, ".external", "consent"),
        (
            "evals.alerts",
            SIDECAR | {"pass_rate": [{"below": 0.9, "evaluator": "x"}]},
            ".pass_rate[0].evaluator",
            "No evaluator",
        ),
        ("evals.otel_export", {"external": "allow"}, ".endpoint_env", "required"),
        ("store", {"url_env": "DATABASE_URL"}, ".external", "consent"),
        ("egress.hosts", ["https://api.openai.com"], "[0]", "bare host"),
        ("egress.hosts", None, "", "no value"),
        ("egress.host", [], "", "`hosts`?"),
        ("tiers", [{"name": "cheap"}], "[0].model", "required"),
        ("eval", {}, "", "`evals`?"),
        ("Evals", {}, "", "`evals`?"),
        ("evaluators", [], "", "under `evals`"),
        ("dashboard.statedir", "x", "", "`state_dir`?"),
        ("dashboard.capture.reason", False, "", "`reasons`?"),
    ],
)
def test_one_mistake_elsewhere_is_one_error(parse, errors, path, value, below, words):
    [error] = errors(parse, top=nested(path, value))
    assert error.path == path + below
    assert words in error.message


@pytest.mark.parametrize(
    "route", ["outcomes.api_enabled", "outcomes.otel_ingest", "annotation_queue.enabled"]
)
def test_a_route_needs_the_dashboard(parse, errors, route):
    assert parse(**nested(route, True)).warnings == ()
    [error] = errors(parse, top={"dashboard": {"enabled": False}}, **nested(route, True))
    assert error.path == f"evals.{route}"


def test_errors_come_in_file_order_first_of_single_keys_and_then_of_the_whole(load, errors):
    text = """\
        tiers: [claude-opus-5]
        evals:
          evaluators:
            - id: judge-task-completion
              sample_rate: 7
              judge:
                external: true
                model: claude-unheard-of
                temprature: 0
            - 12
          validation: {min_kappa: 0.6, min_kappa: 0.1}
        """

    def found():
        return [(f.line, f.path.rpartition(".")[2]) for f in errors(load, text)]

    assert found() == [
        *((5, "sample_rate"), (7, "external"), (9, "temprature"), (10, "evaluators[1]")),
        *((11, "min_kappa"), (11, "min_kappa")),
    ]
    fixes = {": 7": ": 1", "true": "allow", "temprature: 0": "", ", min_kappa: 0.1": ""}
    for old, new in (fixes | {"12": "{id: unknown, sample_rate: 1}"}).items():
        text = text.replace(old, new)
    assert found() == [
        *((4, "max_usd_per_day"), (6, "api_key_env"), (6, "price"), (8, "model"), (10, "id"))
    ]


@pytest.mark.parametrize("tier", ["claude-opus-5", {"model": "prod", "family": "Claude", "x": 1}])
def test_a_judge_of_a_tiers_family_needs_same_family(parse, errors, tier):
    top = {"tiers": [tier]}
    for entry in (judged(), panel(), judged(LOCAL, family="anthropic")):
        [error] = errors(parse, entry, top=top)
        assert "`same_family: allow`" in error.message
    for entry in (judged(same_family="allow"), panel(judge={"same_family": "allow"})):
        assert parse(entry, top=top).plan.evaluators[0].same_family_allowed
    assert not parse(judged(LUNA), top=top).plan.evaluators[0].same_family_allowed


def test_egress_hosts_binds_vendors_and_endpoints(parse, errors):
    top = {"egress": {"hosts": ["API.anthropic.com", "[::1]"]}}
    config = parse(judged(), top=top)
    assert config.plan.evaluators[0].judge.seats[0].egress.hosts == {"api.anthropic.com", "::1"}
    assert parse(judged(LOCAL), top=top, environ={"JUDGE_URL": "http://[::1]:1"}).warnings == ()
    assert "api.openai.com" in errors(parse, judged(LUNA), top=top)[0].message
    [error] = errors(parse, judged(LOCAL), top=top, environ={"JUDGE_URL": "http://localhost:1"})
    assert "egress.hosts" in error.message
    assert "localhost" not in error.message


@pytest.mark.parametrize(
    ("entry", "environ", "words"),
    [
        (judged(LOCAL), {"JUDGE_URL": "not a url"}, "JUDGE_URL"),
        (judged(), {"ANTHROPIC_API_KEY": "k", "HTTPS_PROXY": "http://127.0.0.1:1"}, "proxy"),
    ],
)
def test_what_could_not_be_sent_does_not_validate(parse, errors, entry, environ, words):
    top = {"egress": {"hosts": ["api.anthropic.com"]}}
    [error] = errors(parse, entry, environ=environ, top=top)
    assert (error.path, words in error.message) == ("evals.evaluators[0].judge", True)


@pytest.mark.parametrize(
    ("entries", "evals", "words"),
    [
        ([judged(LUNA, model="gpt-4o-mini")], {}, "2027-01-14"),
        ([judged(price=FREE | {"input_per_mtok": 2.5e-6})], {}, "unlikely price"),
        ([judged(price=FREE | {"output_per_mtok": 2.5e6})], {}, "unlikely price"),
        ([panel(HAIKU, LUNA, named("gpt-oss"))], {}, "Shares a family"),
        ([panel(*map(named, "abc"))], {}, "`family`"),
        ([], {"drift": {"detectors": ["mine-v1"]}}, "Unknown detector"),
        ([], nested("calibration.quality", {"enabled": True, "confidence": 0.9}), "unmeasured"),
    ],
)
def test_what_is_only_unwise_draws_a_warning(parse, entries, evals, words):
    [warning] = parse(*entries, **evals).warnings
    assert words in warning


def test_samples_at_temperature_0_draw_a_warning(parse):
    cold = {"options": {"temperature": 0}}
    assert not parse(judged(**cold)).warnings
    (warning,) = parse(judged(self_consistency_k=3, **cold)).warnings
    assert "samples repeat" in warning
