"""Posts the notices of alerts, as JSON or as a Slack message."""

import html
import logging

import msgspec

from venire.config.schema.settings import Alerts
from venire.service.context import ServiceContext
from venire.service.sinks.outbox import TIMEOUT, delivery_error
from venire.store import Database
from venire.store.daemon.alerts import Notice, next_notice, note_attempt, note_delivery
from venire.transports.pool import ClientPool

log = logging.getLogger(__name__)

_CURE = "Check the webhook's URL, and that `format` is the one that it takes."


class Webhook:
    name = "alerts"

    def __init__(self, block: Alerts, pool: ClientPool, service: ServiceContext) -> None:
        egress = service.config.egress
        self._endpoint = pool.endpoint(egress, block.endpoint_env, timeout=TIMEOUT)
        self._for_slack = block.format == "slack"
        self._clock = service.clock

    def is_waiting(self, db: Database) -> bool:
        return next_notice(db) is not None

    def take(self, db: Database) -> Notice | None:
        if notice := next_notice(db):
            note_attempt(db, notice.id)
        return notice

    async def send(self, notice: Notice) -> None:
        fields = msgspec.json.decode(notice.json)
        body = slack_message(fields["text"]) if self._for_slack else notice.json.encode()
        headers = {"idempotency-key": notice.id}
        response = await self._endpoint.request("POST", body=body, headers=headers)
        if not 200 <= response.status < 300:
            raise delivery_error(response, self._clock.time(), _CURE)
        log.info(
            "Alerted: %s", fields["text"], extra={"action": "alert_sent", "kind": fields["kind"]}
        )

    def remove(self, db: Database, notice: Notice) -> None:
        note_delivery(db, notice.id)


def slack_message(text: str) -> bytes:
    """Nothing in `text` can become a mention, a link or formatting."""
    escaped = html.escape(f"Venire: {text}", quote=False)  # the three characters that Slack reads
    plain = {"type": "plain_text", "text": escaped[:3000], "emoji": False}
    return msgspec.json.encode(
        {
            "text": escaped,  # for notifications
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "blocks": [{"type": "section", "text": plain}],
        }
    )
