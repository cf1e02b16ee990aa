"""What a string may hide: reasoning, a producer's marks of loss, or an encoded structure."""

import re

from venire.sources.decoding.parts import Cut
from venire.sources.parsing import embedded

REDACTED = Cut(
    "The log holds a redaction marker in place of the text. Turn off the producer's masking of "
    "messages, or score a log that has them."
)
TRUNCATED = Cut(
    "The producer cut the text to a size limit. Raise that limit, such as "
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT or LiteLLM's MAX_STRING_LENGTH_PROMPT_IN_DB."
)

# In place of a whole value: LiteLLM, OpenInference, Langfuse, Logfire, Sentry and plain masks.
_MASK = re.compile(
    r"redacted[- ]by[- ]litellm(\. '.{1,60}')?|__REDACTED__|REDACTED|[\[<](?i:redacted|masked)[\]>]"
    r"|<fully masked due to .{1,60}>|<not serializable .{1,100}>|\[Scrubbed due to .{1,100}\]"
    r"|\[Filtered\]"
)
# What the readers of files put where a cell's text is lost. Only a column that is used is refused.
LOST_CELL_END = "<the workbook cut this cell>"
LOST_FORMULA = "<this cell's formula has no result>"
LOST_BINARY = "<this cell's bytes are no text>"
_LOST_CELLS = {
    LOST_CELL_END: Cut(
        "A workbook's cell holds 32,767 characters, and this text was cut there. "
        "Save the log as Parquet or JSON Lines."
    ),
    LOST_FORMULA: Cut("The cell's formula gives an error. Correct it, or format the cell as text."),
    LOST_BINARY: Cut("The cell holds bytes that are not UTF-8 text. Save it as a string."),
}
_SIZE_NOTE = "<truncated due to size exceeding limit>"
_LITELLM_GAP = "(litellm_truncated skipped "
_LITELLM_END = "...truncated by litellm, this logger does not support large content"
_LOGGERS_END = re.compile(r"(?:\.\.\.|…) ?[\[(<]truncated[\w ,:]{0,30}[\])>]$|\[TRUNCATED\]$", re.I)

_LAST_CHARACTERS = frozenset(("]", ")", ">", _LITELLM_END[-1]))

_THINK = r"think|thinking|thought|seed:think"
_THINKING_OPENS = re.compile(rf"\s*(?:<(?:{_THINK})>|\[THINK\]|◁think▷)")
_THINKING_CLOSES = re.compile(rf"</(?:{_THINK})>|\[/THINK\]|◁/think▷")
_ANY_OPENER = re.compile(rf"<(?:{_THINK})>|\[THINK\]")
# gpt-oss's channels, with their special tokens or as a decoder leaves them without.
_ANALYSIS = re.compile(r"\s*(?:<\|start\|>assistant)?<\|channel\|>(?=analysis|final)")
_FINAL = re.compile(r"<\|channel\|>final.{0,40}?<\|message\|>")
# Before another tag, <reasoning> is a part of a format that the prompt asked for.
_TAGGED = re.compile(
    r"\s*<reasoning>(.+?)</reasoning>\s*+(?=[^<])"
    r"|\s*<\|begin_of_thought\|>(.+?)<\|end_of_thought\|>\s*(?:<\|begin_of_solution\|>\s*)?",
    re.DOTALL,
)
_BARE_FINAL = "assistantfinal"

SSE = re.compile(
    r"\s*(?:(?::|(?:event|id|retry):)[^\n]*\n\s*){0,50}+data: ?(?:[{]|\[DONE\])", re.ASCII
)
_RAW_STREAM = re.compile(r"""b['"](?:data:|event:|\{)|0:".*"\n[0de]:""")  # bytes, or Vercel's
SDK_ERROR = re.compile(
    r"(?:[\w.]{0,60}Error: )?Error code: [45]\d\d - |litellm\.\w{1,40}Error: "
    r"|(?is:(?:<!doctype html>)?\s*<html.{0,200}?<title>50[234] )"  # a proxy's page
)
_REPR = re.compile(r"[A-Z]\w{0,60}\(\s*\w{1,40}=|(?:content|role|id|model)=")

_STARTS = (
    *'[{"<◁_: \t\r\n',
    *("data:", "event:", "id:", "retry:", "analysis", "redacted", "REDACTED", "Error", "litellm."),
    *("openai.", "anthropic.", "RateLimitError", "b'", 'b"', '0:"'),
)
_FIRST_CHARACTERS = frozenset(start[0] for start in _STARTS)


def is_prose(text: str) -> bool:
    """Whether decoding would surely leave this as it is.

    It runs on every text. Tests for one character are by far the quickest, so they come first.
    """
    return not (
        (text[:1] in _FIRST_CHARACTERS and text.startswith(_STARTS))
        or ("=" in text and _REPR.match(text))
        or ("<" in text and ("</th" in text or "</seed:" in text))
        or ("]" in text and "[/THINK]" in text)
        or "▷" in text
        or ("_" in text and _LITELLM_GAP in text)
        or (text[-1:] in _LAST_CHARACTERS and loss_in(text, is_answer=True))
        or ("@" in text and "@@@" in text)
        or (";" in text and "6" in text and "4" in text and ";base64," in text)
    )


def is_stream(text: str) -> bool:
    return bool(SSE.match(text) or _RAW_STREAM.match(text))


def is_repr(text: str) -> bool:
    """Whether it starts as Python prints an object."""
    return _REPR.match(text) is not None


def loss_in(text: str, *, is_answer: bool = False) -> Cut | None:
    """A general note of truncation counts only in an answer: in an input, the model saw it too."""
    if len(text) < 150 and _MASK.fullmatch(text.strip()):
        return REDACTED
    if text.endswith(">") and (lost := _LOST_CELLS.get(text[text.rfind("<") :])):
        return lost
    if text.endswith((_SIZE_NOTE, _LITELLM_END)) or ("_" in text and _LITELLM_GAP in text):
        return TRUNCATED
    return TRUNCATED if is_answer and _LOGGERS_END.search(text[-50:]) else None


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The reasoning that a model wrote before its answer, if any, and the answer."""
    if channel := _ANALYSIS.match(text):
        final = _FINAL.search(text)
        answer = text[final.end() :].partition("<|")[0] if final else ""
        return text[channel.end() : final.start() if final else None], answer
    if text.startswith("analysis") and _BARE_FINAL in text:
        reasoning, _, answer = text.partition(_BARE_FINAL)
        return reasoning, answer
    closer = _THINKING_CLOSES.search(text)
    if opener := _THINKING_OPENS.match(text):
        if closer is None:
            return text[opener.end() :], ""
        while (next_opener := _THINKING_OPENS.match(text, closer.end())) and (
            later := _THINKING_CLOSES.search(text, next_opener.end())
        ):
            closer = later
        return text[opener.end() : closer.start()], text[closer.end() :].lstrip()
    if tagged := _TAGGED.match(text):
        return tagged[1] or tagged[2], text[tagged.end() :].removesuffix("<|end_of_solution|>")
    if closer and _ends_reasoning(text, closer):
        return text[: closer.start()], text[closer.end() :].lstrip()
    return None, text


def _ends_reasoning(text: str, closer: re.Match[str]) -> bool:
    """Some chat templates write the opening tag themselves. An answer may also quote the tag."""
    before, after = text[: closer.start()], text[closer.end() :]
    is_quoted = before.count("`") % 2 or _ANY_OPENER.search(before) or embedded(text) is not text
    in_a_sentence = before.endswith((" ", '"', "'")) and not after.startswith(("\n", "\r"))
    return not (is_quoted or in_a_sentence)
