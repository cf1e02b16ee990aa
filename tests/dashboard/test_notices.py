"""Which notice a waiting backlog gets."""

from types import SimpleNamespace

import pytest
from support import JUDGE, settings

from venire.service.dashboard.notices import stoppages
from venire.service.queue_state import EvaluatorState


@pytest.mark.parametrize(
    ("is_daemon", "waiting", "attended_ago", "moved_ago", "said"),
    [
        (True, 99, 0, 5, None),
        (True, 99, 0, 20, "judging has stalled"),
        (True, 100, 0, 5, "its backlog is full"),
        (True, 0, 60, 60, None),
        (False, 1, 60, 60, "no daemon is running"),
        (False, 1, 0, 20, "judging has stalled"),
        (False, 1, 0, 5, None),
        (False, 0, 60, 60, None),
    ],
)
def test_waiting_requests(project, store, is_daemon, waiting, attended_ago, moved_ago, said):
    service = SimpleNamespace(
        config=SimpleNamespace(plan=project.plan(settings())),
        queues={},
        evaluators={JUDGE: EvaluatorState(1)} if is_daemon else {},
        max_backlog=100,
    )
    with store.writing() as db:
        times = db.now - attended_ago, db.now - moved_ago
        db.execute("INSERT INTO attended VALUES (?, '', '', ?, ?)", [JUDGE, *times])
        found = stoppages(db, service, {JUDGE: waiting}, {})
    assert [it.what for it in found.values()] == ([said] if said else [])
