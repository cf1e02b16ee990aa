import pytest
from outcome_rows import verdicts
from reporting import configure, keep, venire
from support import JUDGE

from venire.judges import Record
from venire.model_names import without_route
from venire.plan import Where

LUNA, ROUTED, DATED = "gpt-6-luna", "openai/gpt-6-luna", "gpt-6-luna-2026-01-01"


@pytest.mark.parametrize(
    ("pattern", "logged", "matches"),
    [
        *((LUNA, name, True) for name in (LUNA, ROUTED, DATED, f"openrouter/openai/{DATED}")),
        (LUNA, "eu-gateway/gpt-6-luna", True),
        (LUNA, "openai:gpt-6-luna", True),
        ("gpt-6-*", ROUTED, True),
        ("openai/*", ROUTED, True),
        (DATED, f"azure/{DATED}", True),
        ("claude-haiku-4-5", "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", True),
        ("claude-haiku-4-5", "vertex_ai/claude-haiku-4-5@20251001", True),
        ("gemini-3.5-flash", "models/gemini-3.5-flash-001", True),
        ("mistral-large", "mistral/mistral-large-2411", True),
        (LUNA, "gpt-6-luna-mini", False),
        (LUNA, "ft:gpt-6-luna:acme::a1", False),
        (LUNA, None, False),
        (DATED, LUNA, False),
        (DATED, "gpt-6-luna-2026-06-01", False),
        (ROUTED, "azure/gpt-6-luna", False),
        ("claude-haiku-4", "claude-haiku-4-5", False),
        ("llama-4", "team-a/llama-4", False),
    ],
)
def test_where_matches_a_models_routes_and_snapshots(pattern, logged, matches):
    assert (Where(models=(pattern,)).skips(Record("r", model=logged)) is None) == matches


@pytest.mark.parametrize("name", ["", "openai/", "team-a/llama-4", "mistral:7b", "qwen:14b", DATED])
def test_only_a_route_is_taken_off(name):
    assert without_route(name) == name


def test_a_route_never_splits_a_report_and_a_snapshot_stays_apart(location, project):
    ours = configure(project)
    logged = {LUNA: (9, 1), ROUTED: (1, 9), DATED: (5, 0), "groq/llama-4": (0, 3)}
    keep(project, [o for name, n in logged.items() for o in verdicts(*n, model=name, **ours)])

    def counts(*arguments):
        found = venire(project, "report", "--json", *arguments).json[JUDGE]["by"]["model"]
        return {name: (it["passed"], it["n"]) for name, it in found.items()}

    assert counts() == {LUNA: (10, 20), DATED: (5, 5), "groq/llama-4": (0, 3)}
    assert counts("--model", LUNA) == {LUNA: (10, 20), DATED: (5, 5)}
    assert counts("--model", DATED) == {DATED: (5, 5)}
    assert counts("--model", ROUTED) == {ROUTED: (1, 10)}
    assert {o.model for o in project.outcomes()} == set(logged)
