"""Values as Python prints them, which is how pandas and many loggers write lists and objects."""

import ast
import re
from typing import Any

from venire.sources.items import BadInput
from venire.sources.parsing import embedded, plain, unquoted

_ESCAPE = r"""\\[\\'"nrtxuU]"""  # all that `repr` writes
_STRING = "|".join(
    (
        rf'"""(?:[^"\\]|{_ESCAPE}|"(?!""))*+"""',
        rf"'(?:[^'\\\n]|{_ESCAPE})*+'",
        rf'"(?:[^"\\\n]|{_ESCAPE})*+"',
    )
)
_TOKEN = re.compile(
    rf"<[\w.]+: ({_STRING}|\d+)>|({_STRING}|-?\d+\.?\d*(?:e[+-]\d+)?|-inf|[\w.]+|\S)"
)
_LIST_OR_DICT = re.compile(r"""\[*(?:[{(]'|['"]|[A-Z]\w*\()""")
_FIELDS = re.compile(r"\w+=")


def structure_in(value: Any) -> Any:
    """The list or object that a string spells as JSON or as Python; else the value itself."""
    inner = embedded(value)
    text = unquoted(inner)  # Python's spelling, logged as a JSON string
    if type(text) is str and text[:1] in ("[", "{") and _LIST_OR_DICT.match(text):
        return inner if (found := python_value(text)) is text else found
    return inner


def python_value(text: str) -> Any:
    """Nothing is run. `Name(a=1)` and pydantic's `a=1 b=2` give dicts. Else the text itself."""
    source = _with_commas(f"dict({text})" if _FIELDS.match(text) else text)
    try:
        value = plain(_value(ast.parse(source, mode="eval").body))
    except (SyntaxError, ValueError, RecursionError, MemoryError, BadInput):
        return text
    return value if type(value) in (list, dict) else text


def _with_commas(text: str) -> str:
    """numpy and pydantic leave them out, and Python would join `'a' 'b'` into one string."""
    tokens: list[str] = []
    for enum_value, other in _TOKEN.findall(text):
        token = enum_value or other
        if token in ("'", '"', "\\"):
            return ""
        if tokens and tokens[-1] not in "[{(,:=" and token not in "]}(),:=":
            tokens.append(",")
        tokens.append(token)
    return " ".join(tokens)


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value) if value is None or isinstance(value, str | int | float):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.UnaryOp(ast.USub(), ast.Name("inf")):  # as a logprob may be
            return None
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {str(_value(k)): _value(v) for k, v in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("array"), [items], _):
            return _value(items)
        case ast.Call(ast.Name(name), [], keywords):
            kind = {"type": name} if name.endswith(("Message", "MessageChunk")) else {}
            return kind | {str(each.arg): _value(each.value) for each in keywords}
        case ast.Call() | ast.Name("object" | "nan" | "inf"):  # such as a datetime
            return None
    raise ValueError
