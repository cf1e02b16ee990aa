import re
from pathlib import Path
from textwrap import indent

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks_of(page):
    return re.findall(r"```yaml\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["configuration", "methods", "providers", "sidecar"])
def test_each_whole_configuration_on_a_page_loads_with_no_warning(load, page):
    configs = [load(block) for block in blocks_of(page) if "evals:" in block]
    assert configs
    assert all(config.plan.evaluators and not config.warnings for config in configs)


def test_the_short_examples_of_methods_load_in_place_of_the_first_ones_criteria(load):
    first, *others = blocks_of("methods")
    opening = first[: first.index("        criteria:")]
    configs = [load(opening + indent(block, " " * 8)) for block in others if "evals:" not in block]
    assert configs
    assert all(config.plan.evaluators and not config.warnings for config in configs)
