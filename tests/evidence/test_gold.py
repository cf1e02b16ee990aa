import pytest
from support import rows

from venire.config.settings import Validation
from venire.evidence.gold import gold_set
from venire.evidence.subject import Subject
from venire.mock import MockProvider
from venire.store import Store
from venire.store.labels import Label, save_labels


@pytest.mark.asyncio
async def test_labels_join_outcomes_in_any_order(project):
    subject = Subject.of(project.plan().evaluators[0])
    early, late = (Label(f"r{n}", subject.metric, passed=bool(n)) for n in range(2))
    with Store(project.store) as store, store.writing() as db:
        assert save_labels(db, [early]) == ["added"]
    await project.score(MockProvider(), rows(3))
    with Store(project.store) as store, store.writing() as db:
        assert save_labels(db, [early, late]) == ["unchanged", "added"]
        gold = gold_set(db, subject, Validation())
    assert [(r.outcome.req_id, r.label, r.weight) for r in gold.rows] == [
        ("r0", False, 1),
        ("r1", True, 1),
    ]
