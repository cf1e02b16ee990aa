from textwrap import dedent

import pytest

from venire.config import ConfigError, load_config, parse_config


@pytest.fixture
def load(tmp_path):
    def load(text, environ=None, **options):
        path = tmp_path / "venire.yaml"
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return load_config(path, environ=environ or {}, **options)

    return load


@pytest.fixture
def parse(tmp_path):
    """Takes evaluators, then the other keys of `evals`; `top` holds the top-level keys."""

    def parse(*evaluators, top=None, environ=None, checks=None, **evals):
        data = {"evals": {"evaluators": list(evaluators), **evals}, **(top or {})}
        return parse_config(data, base_dir=tmp_path, environ=environ or {}, checks=checks)

    return parse


@pytest.fixture
def errors():
    def errors(action, *arguments, **options):
        with pytest.raises(ConfigError) as caught:
            action(*arguments, **options)
        return caught.value.problems

    return errors
