"""Variables in the text that a user writes for a judge, such as `{{ metadata.plan }}`.

A template is filled in once, when it is compiled: each variable becomes a pointer to the section
that holds its value. So the instructions stay fixed and can be cached, a value is sent once
however often it is named, and judged text never passes through a template.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from venire.core import SetupError

if TYPE_CHECKING:
    from jinja2 import nodes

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

_SYNTAX = re.compile(r"\{\{|\{%[-+]?\s*(?:raw|if|for|set|include)\b")
_KEY = re.compile(r"[^\[\]#`\n\r]{1,100}")  # it goes into a section's heading
_LITERAL = "For literal braces, put them between {% raw %} and {% endraw %}."


class Variables:
    """Fills in one judge's templates, and notes the names that they use."""

    def __init__(self, pointers: Mapping[str, str]) -> None:
        self.used: set[str] = set()
        self._pointers = pointers

    def fill(self, text: str) -> str:
        if not _SYNTAX.search(text):
            return text
        from jinja2 import TemplateSyntaxError, nodes
        from jinja2.sandbox import SandboxedEnvironment

        try:  # `{#` is common in prose about markup, so there are no comments
            tree = SandboxedEnvironment(comment_start_string="\0").parse(text)
        except (TemplateSyntaxError, RecursionError) as error:
            raise self._fault(
                f"Line {getattr(error, 'lineno', 1)} of this text is no valid template."
            ) from None
        pieces = []
        for statement in tree.body:
            if not isinstance(statement, nodes.Output):
                raise self._fault("Takes no `{% … %}` statement, as every row is asked the same.")
            for node in statement.nodes:
                is_text = isinstance(node, nodes.TemplateData)
                pieces.append(node.as_const() if is_text else self._pointer(node))
        return "".join(pieces)

    def _pointer(self, node: "nodes.Expr") -> str:
        name = _dotted(node)
        if name is None:
            raise self._fault(
                "Only a name may stand in `{{ }}`, with no filter or sum. "
                'Write an unusual key as `metadata["user-id"]`.'
            )
        if name.startswith(METADATA) and _KEY.fullmatch(name):
            pointer = f"[the `{name}` section]"
        elif name in self._pointers:
            pointer = self._pointers[name]
        else:
            raise self._fault(f"`{name[:40]}` is not a variable.")
        self.used.add(name)
        return pointer

    def _fault(self, problem: str) -> SetupError:
        known = ", ".join(f"{{{{ {name} }}}}" for name in (*self._pointers, f"{METADATA}KEY"))
        return SetupError(f"{problem} The variables are {known}. {_LITERAL}")


def _dotted(node: "nodes.Node") -> str | None:
    """`a.b` and `a["b"]` as "a.b". None for any other expression."""
    from jinja2 import nodes

    if isinstance(node, nodes.Name):
        return node.name
    if isinstance(node, nodes.Getattr):
        key = node.attr
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        key = node.arg.value
    else:
        return None
    return (parent := _dotted(node.node)) and f"{parent}.{key}"
