"""A mock of every provider: scripted verdicts and faults, real limits, and its own bill.

provider = MockProvider()
provider.script(False, containing="rude")
provider.script(Failure(503), model="gpt-6-luna", times=2)
client = httpx.AsyncClient(transport=provider.transport())
"""

from venire.mock.bill import MockPrice
from venire.mock.limits import Limits
from venire.mock.provider import MockProvider
from venire.mock.script import Answer, Failure, Request

__all__ = ["Answer", "Failure", "Limits", "MockPrice", "MockProvider", "Request"]
