"""The producers, and how each is made to play the script."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from producers.script import CONVERSATIONS, LENGTH_LIMIT
from producers.upstream import upstream

PLAY = Path(__file__).with_name("play.py")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
LIMIT = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": str(LENGTH_LIMIT)}

# The arguments of play.py, and its environment.
APPS = {
    "openinference": ("openai_sdk openinference", {}),
    "langchain": ("langchain openinference-langchain", {}),
    "agents": ("openai_agents openinference-agents", {}),
    "openllmetry": ("openai_sdk openllmetry", {}),
    "otel-spans": ("openai_sdk otel", LATEST | {CAPTURE: "span_only"}),
    "pydantic-ai": ("pydantic_ai", {}),
    "langfuse": ("openai_sdk langfuse", {}),
}
APPS |= {f"{name}-limited": (words, env | LIMIT) for name, (words, env) in APPS.items()}
APPS |= {
    "otel-events": ("openai_sdk otel", {CAPTURE: "true"}),
    "otel-latest-events": ("openai_sdk otel", LATEST | {CAPTURE: "event_only"}),
    "openinference+openllmetry": ("openai_sdk openinference openllmetry", {}),
    "langchain+openinference": ("langchain openinference-langchain openinference", {}),
    "agents+openinference": ("openai_agents openinference-agents openinference", {}),
    "pydantic-ai+openllmetry": ("pydantic_ai openllmetry", {}),
    "gateway": ("openai_sdk openinference", {}),
}


def play(python, name, folder):
    """Returns the conversation of each call that the model got, and all that was exported."""
    words, env = APPS[name]
    with upstream() as server:
        env = _environment(folder, server.url, "app") | env
        if name == "gateway":
            both = {"litellm_settings": {"callbacks": ["generic_api", "otel"]}}
            sends_to = {"GENERIC_LOGGER_ENDPOINT": f"{server.url}/generic_api/v1/requests"}
            with gateway(python, folder, server, both, sends_to) as url:
                _run(python, words, env | {"OPENAI_BASE_URL": url})
                time.sleep(12)  # both callbacks send every 5 seconds
        else:
            _run(python, words, env)
        return server.asked, server.exports


def _run(python, words, env):
    command = [python, PLAY, *words.split()]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def _environment(folder, url, sender):
    """Nothing is inherited, so no producer finds a real key or address."""
    return {
        "HOME": str(folder),
        "OPENAI_API_KEY": "sk-made-up",
        "OPENAI_BASE_URL": f"{url}/model/v1",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{url}/{sender}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "LANGFUSE_BASE_URL": f"{url}/{sender}",
        "LANGFUSE_PUBLIC_KEY": "made-up",
        "LANGFUSE_SECRET_KEY": "made-up",
        "LANGSMITH_TRACING": "false",
        "TRACELOOP_TELEMETRY": "false",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def gateway(python, folder, server, additions, env):
    """A LiteLLM proxy in front of `server`, with `additions` to its configuration."""
    route = {"api_base": f"{server.url}/model/v1", "api_key": "sk-made-up", "max_retries": 0}
    config = {
        "model_list": [
            {
                "model_name": name,
                "litellm_params": {"model": f"openai/{name}", **route},
                "model_info": {"supports_native_streaming": True},  # else it only feigns a stream
            }
            for name in CONVERSATIONS
        ],
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": "sk-made-up"},
        **additions,
        "litellm_settings": {"telemetry": False, **additions["litellm_settings"]},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    env = _environment(folder, server.url, "otel") | env
    env["CONFIG_FILE_PATH"] = str(folder / "litellm.yaml")
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        (folder / "litellm.log").open("w") as log,
        subprocess.Popen(
            [python, PLAY, "gateway", str(listener.fileno())],
            env=env,
            cwd=folder,
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        ) as process,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        listener.close()
        try:
            yield url
        finally:
            process.kill()
