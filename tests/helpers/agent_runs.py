"""An agent's runs as a tracer logs them."""

import json


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def asks(tool, call_id="c", **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(text, call_id="c"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def observation(trace, name, kind, second, parent=None, **more):
    """A Langfuse observation, whose id is made of its trace's and its name."""
    return {
        "id": f"{trace}-{name}",
        "traceId": trace,
        "parentObservationId": parent and f"{trace}-{parent}",
        "type": kind,
        "name": name,
        "startTime": f"2027-01-01T00:{second // 60:02}:{second % 60:02}Z",
        **more,
    }


def call(trace, name, second, sent, answer, parent=None, **more):
    return observation(trace, name, "GENERATION", second, parent, input=sent, output=answer, **more)


def run(trace, *, stuck=False, start=0, history=(), question=None, **root):
    """A support agent looks an order up. A stuck one meets an error twice, and never answers."""
    question = question or f"Where is order {trace}?"
    sent = [*history, user(question)]
    spans = [observation(trace, "support", "AGENT", start, input=question, **root)]
    for n in range(2 if stuck else 1):
        second, asked = start + 1 + 2 * n, asks("lookup", f"c{n}", order=trace)
        spans.append(call(trace, f"ask{n}", second, sent, asked, "support"))
        ending = {"level": "ERROR", "statusMessage": "timed out"} if stuck else {"output": "sent"}
        tool = observation(trace, f"tool{n}", "TOOL", second + 1, "support", **ending)
        spans.append(tool | {"name": "lookup", "input": {"order": trace}})
        sent = [*sent, asked, result("Error: timed out" if stuck else "sent", f"c{n}")]
    if not stuck:
        spans.append(call(trace, "answer", start + 9, sent, said("It was sent."), "support"))
    return spans


def chat(name, turns):
    """A conversation in which the assistant uses a tool before each answer."""
    messages = [{"role": "system", "content": "Follow the airline's policy. " * 100}]
    for n in range(turns):
        messages += [user(f"{name} asks {n}"), asks("search", f"c{n}", page=n)]
        messages += [result(f"flights {n} " * 30, f"c{n}"), said(f"{name} hears {n}")]
    return messages


def call_by_call(session, messages):
    return [
        {"session_id": session, "request": {"messages": messages[:n]}, "response": message}
        for n, message in enumerate(messages)
        if message["role"] == "assistant"
    ]
