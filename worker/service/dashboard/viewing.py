"""What `venire view` adds to the pages."""

import secrets
from dataclasses import dataclass, field

from venire.service.dashboard.texts import Log


@dataclass(slots=True)
class Viewing:
    log: Log | None = None
    # Signs one browser in, once: unlike a token, it is harmless in a terminal's history.
    ticket: str = field(default_factory=lambda: secrets.token_urlsafe(18))

    def redeems(self, offered: str) -> bool:
        valid = secrets.compare_digest(self.ticket.encode(), offered.encode(errors="replace"))
        if valid:
            self.ticket = secrets.token_urlsafe(18)
        return valid
