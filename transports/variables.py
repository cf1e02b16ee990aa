"""How a message may name an environment variable that the configuration names."""

import re

# An upper-case secret can pass for a name, so only what reads like one is ever shown.
_READS_LIKE_A_NAME = re.compile(
    r"([A-Z]{1,12}[0-9]{0,2}_){0,6}(KEY|TOKEN|URL|URI|DSN|ENDPOINT|BASE|HOST|HEADERS|WEBHOOK)"
    r"(_[A-Z0-9]{1,2})?"
)


def shown_variable(name: str, key: str) -> str:
    """`name` is what was typed under the configuration's `key`."""
    return name if _READS_LIKE_A_NAME.fullmatch(name) else f"the variable that `{key}` names"
