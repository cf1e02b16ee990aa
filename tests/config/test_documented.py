import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["configuration", "methods", "providers", "sidecar"])
def test_each_whole_configuration_on_a_page_loads_with_no_warning(load, page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)
    configs = [load(block) for block in blocks if "evals:" in block]
    assert configs
    assert all(config.plan.evaluators and not config.warnings for config in configs)
