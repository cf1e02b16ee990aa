"""Variables in the text that a user writes for a judge, such as `{{ metadata.plan }}`.

A template is filled in once, when it is compiled: each variable becomes a pointer to the section
that holds its value. So the instructions stay fixed and can be cached, a value is sent once
however often it is named, and judged text never passes through a template.
"""

import re
from collections.abc import Mapping

from venire.core import SetupError

METADATA = "metadata."

_COMMON = {
    "prompt": "[the last `user` section]",
    "reference": "[the `reference` section]",
    "context": "[the `context` section]",
}
OF_A_RESPONSE = {"response": "[the `response` section]", **_COMMON}
OF_AN_ACCOUNT = {  # a trace or a session
    **_COMMON,
    "prompt": "[what the user asked in the steps]",
    "response": "[what the assistant said and did in the steps]",
    "context": "[the `context` and `retrieval` sections]",
}
OF_A_PAIR = {
    "response_a": "[the `response A` section]",
    "response_b": "[the `response B` section]",
    **_COMMON,
}

_NAME = r"""[^\W\d]\w*(?:\.[\w-]+|\["[^"\n]*"\]|\['[^'\n]*'\])*"""
# Other braces are text: criteria often quote JSON, or the markup that a response must not have.
_SYNTAX = re.compile(
    r"\{%\s*raw\s*%\}(?P<raw>.*?)\{%\s*endraw\s*%\}"
    rf"|\{{\{{-?\s*(?P<name>{_NAME})\s*(?:-?\}}\}}|(?P<filter>[|(\[]))"
    r"|\{%-?\s*(?:if|for)\b[^%]{0,200}?\b(?:prompt|response|reference|context|metadata)\b",
    re.DOTALL,
)
_SUBSCRIPT = re.compile(r"""\[["'](.*?)["']\]""")
_KEY = re.compile(r"[^\[\]#`\n\r]{1,100}")  # it goes into a section's heading
_LITERAL = "To send it as it is, put it between {% raw %} and {% endraw %}."


class Variables:
    """Fills in one judge's templates, and notes the names that they use."""

    def __init__(self, pointers: Mapping[str, str]) -> None:
        self.used: set[str] = set()
        self._pointers = pointers

    def fill(self, text: str) -> str:
        return _SYNTAX.sub(self._replacement, text)

    def _replacement(self, found: re.Match[str]) -> str:
        if found["raw"] is not None:
            return found["raw"]
        if found["name"] is None:
            raise self._fault("Takes no `{% … %}` statement, as every row is asked the same.")
        if found["filter"]:
            raise self._fault("Only a name may stand in `{{ }}`, with no filter or call.")
        name = _SUBSCRIPT.sub(r".\1", found["name"])
        is_metadata = name.startswith(METADATA) and _KEY.fullmatch(name)
        if not (is_metadata or name in self._pointers):
            raise self._fault(f"`{name[:40]}` is not a variable.")
        self.used.add(name)
        return self._pointers.get(name, f"[the `{name}` section]")

    def _fault(self, problem: str) -> SetupError:
        known = ", ".join(f"{{{{ {name} }}}}" for name in (*self._pointers, f"{METADATA}KEY"))
        return SetupError(f"{problem} The variables are {known}. {_LITERAL}")
