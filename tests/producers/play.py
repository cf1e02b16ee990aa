"""Runs in the producers' Python: `play.py CLIENT [INSTRUMENTOR...]`, or `play.py gateway FD`.

Each producer keeps its defaults, but for where it sends and what its environment switches on.
"""

import asyncio
import importlib
import os
import socket
import sys

from script import CONVERSATIONS, FOLLOW_UP, RESULT, SYSTEM, TOOL


def refuse_the_outside(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"a producer tried to reach {host}")


def stock(item: str) -> str:
    """Count an item."""
    return RESULT


def openai_sdk(conversation):
    import openai

    client = openai.OpenAI(max_retries=0)
    (_chat if conversation.api == "chat" else _responses)(client, conversation)


def _chat(client, conversation):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    options = {"model": conversation.name}
    if conversation.has_tools:
        options["tools"] = [{"type": "function", "function": TOOL}]
    if conversation.kind == "choices":
        options["n"] = 2

    def ask(messages):
        if not conversation.streamed:
            return client.chat.completions.create(messages=messages, **options)
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(messages=messages, stream=True, **options):
            state.handle_chunk(chunk)
        return state.get_final_completion()

    for call in ask(conversation.messages).choices[0].message.tool_calls or ():
        function = {"name": call.function.name, "arguments": call.function.arguments}
        calls = [{"id": call.id, "type": "function", "function": function}]
        result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
        ask([*conversation.messages, {"role": "assistant", "tool_calls": calls}, result])


def _responses(client, conversation):
    options = {"model": conversation.name, "instructions": SYSTEM}
    if conversation.has_tools:
        options["tools"] = [{"type": "function", **TOOL}]

    def ask(items, **more):
        if not conversation.streamed:
            return client.responses.create(input=items, **options, **more)
        return list(client.responses.create(input=items, stream=True, **options))[-1].response

    items = conversation.messages[1:]
    reply = ask(conversation.question if conversation.kind == "plain" else items)
    if conversation.has_tools:
        call_id = reply.output[-1].call_id
        result = {"type": "function_call_output", "call_id": call_id, "output": RESULT}
        ask([*items, *(item.to_dict() for item in reply.output), result])
    if conversation.kind == "chained":
        ask(FOLLOW_UP, previous_response_id=reply.id)


def langchain(conversation):
    from langchain_core.messages import ToolMessage
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model=conversation.name,
        max_retries=0,
        use_responses_api=conversation.api == "responses",
        n=2 if conversation.kind == "choices" else None,
    )
    if conversation.has_tools:
        model = model.bind_tools([stock])

    def ask(messages, **more):
        if not conversation.streamed:
            return model.invoke(messages, **more)
        first, *rest = model.stream(messages)
        return sum(rest, first)

    reply = ask(conversation.messages)
    for call in reply.tool_calls:
        ask([*conversation.messages, reply, ToolMessage(RESULT, tool_call_id=call["id"])])
    if conversation.kind == "chained":
        follow_up = [("system", SYSTEM), ("user", FOLLOW_UP)]
        ask(follow_up, previous_response_id=reply.response_metadata["id"])


async def openai_agents(conversation):
    import agents
    import openai

    chat = conversation.api == "chat"
    wire = agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel
    more = {"n": 2} if conversation.kind == "choices" else None
    agent = agents.Agent(
        name="shop",
        instructions=SYSTEM,
        model=wire(conversation.name, openai.AsyncOpenAI(max_retries=0)),
        model_settings=agents.ModelSettings(extra_args=more),
        tools=[agents.function_tool(stock)] if conversation.has_tools else [],
    )
    if conversation.streamed:
        async for _ in agents.Runner.run_streamed(agent, conversation.messages[1:]).stream_events():
            pass
        return
    result = await agents.Runner.run(agent, conversation.messages[1:])
    if conversation.kind == "chained":
        await agents.Runner.run(agent, FOLLOW_UP, previous_response_id=result.last_response_id)


async def pydantic_ai(conversation):
    from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart, UserPromptPart

    Agent.instrument_all()
    agent = Agent(
        f"openai-{conversation.api}:{conversation.name}",
        instructions=SYSTEM,
        tools=[stock] if conversation.has_tools else [],
        model_settings={"extra_body": {"n": 2}} if conversation.kind == "choices" else None,
    )
    history = [
        ModelRequest([UserPromptPart(text)]) if role == "user" else ModelResponse([TextPart(text)])
        for role, text in conversation.history
    ]
    if conversation.streamed:
        async with agent.run_stream(conversation.question) as stream:
            await stream.get_output()
        return
    result = await agent.run(conversation.question, message_history=history)
    if conversation.kind == "chained":
        settings = {"openai_previous_response_id": result.response.provider_response_id}
        await agent.run(FOLLOW_UP, model_settings=settings)


INSTRUMENTORS = {
    "openinference": "openinference.instrumentation.openai:OpenAIInstrumentor",
    "openinference-langchain": "openinference.instrumentation.langchain:LangChainInstrumentor",
    "openinference-agents": "openinference.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
    "openllmetry": "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    "otel": "opentelemetry.instrumentation.openai_v2:OpenAIInstrumentor",
}


def start_tracing(instrumentors):
    """Both providers send what is left when the process exits."""
    from opentelemetry import _logs, trace
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    traces, logs = TracerProvider(), LoggerProvider()
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    trace.set_tracer_provider(traces)
    _logs.set_logger_provider(logs)
    for name in instrumentors:
        module, _, kind = INSTRUMENTORS[name].partition(":")
        getattr(importlib.import_module(module), kind)().instrument()


async def play(client, *instrumentors):
    if client == "openai_agents":
        import agents

        agents.set_trace_processors([])  # its own exporter sends to OpenAI
    if instrumentors == ("langfuse",):
        import langfuse.openai  # noqa: F401
    else:
        start_tracing(instrumentors)
    for conversation in CONVERSATIONS.values():
        try:
            if running := globals()[client](conversation):
                await running
        except Exception:
            if not conversation.fails:
                raise


def gateway(descriptor):
    import uvicorn
    from litellm.proxy.proxy_server import app

    # uvloop's connections would pass the audit hook unseen.
    server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", log_level="warning"))
    server.run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    sys.addaudithook(refuse_the_outside)
    if sys.argv[1] == "gateway":
        gateway(sys.argv[2])
    else:
        assert os.environ["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")
        asyncio.run(play(*sys.argv[1:]))
