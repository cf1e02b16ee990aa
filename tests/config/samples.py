"""Valid blocks to build cases from."""

HAIKU = {"model": "claude-haiku-4-5", "api_key_env": "ANTHROPIC_API_KEY"}
LUNA = {"model": "gpt-6-luna", "api_key_env": "OPENAI_API_KEY"}
LARGE = {"model": "mistral-large-4", "api_key_env": "MISTRAL_API_KEY"}
FREE = {"input_per_mtok": 0, "output_per_mtok": 0}
LOCAL = {"model": "smollm2", "auth": "none", "endpoint_env": "JUDGE_URL", "price": FREE}
SIDECAR = {"external": "allow", "endpoint_env": "SIDECAR_URL"}
NONEMPTY = {"id": "code-output-nonempty", "sample_rate": 1}
TONE = {"id": "tone", "criteria": "How warm?", "levels": {1: "Cold", 2: "Warm"}, "threshold": 2}
DROP = object()


def changed(block, **changes):
    return {key: value for key, value in (block | changes).items() if value is not DROP}


def judged(seat=HAIKU, **judge):
    judge = changed({"external": "allow", **seat}, **judge)
    return {"id": "judge-task-completion", "sample_rate": 1, "max_usd_per_day": 2, "judge": judge}


def panel(*members, judge=None, **keys):
    block = {"members": list(members or (HAIKU, LUNA, LARGE)), **keys}
    return judged({}, method="panel", panel=block, **(judge or {}))


def cascade(*stages, **keys):
    stages = {"stages": list(stages)}
    return changed(
        {"id": "right", "sample_rate": 1, "max_usd_per_day": 1, "cascade": stages}, **keys
    )
