import pytest
from support import environment, settings

from venire import Venire
from venire.api.session import end_sessions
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
    end_sessions()
