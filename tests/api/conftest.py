import pytest
from support import environment, settings

from venire import Venire
from venire.api.runtime import stop_runtimes
from venire.mock import MockProvider


@pytest.fixture
def provider():
    return MockProvider()


@pytest.fixture
def build(project, provider):
    def build(*evaluators, **more):
        more = {"environ": environment(), "transport": provider.transport(), **more}
        return Venire(settings(*evaluators), store=project.store, **more)

    yield build
    stop_runtimes()
