"""The themes that `failures --themes` last found, and erasing all that they were made from."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from venire.store.db.database import Database
from venire.store.judging.rollups import delete_by_seq
from venire.store.reporting.counts import Scope

THEMES_METRIC = ":themes"


class StoredThemes(NamedTuple):
    found_at: float
    since: float
    until: float
    themes: str  # as JSON


class ThemeWork(NamedTuple):
    """All that the themes of some evaluators left in the store."""

    accounts: set[str]
    seqs: list[int]  # of the trials' outcomes
    contents: set[str]  # the hashes under which their votes are kept


def trial_id(account: str) -> str:
    """The id under which an evaluator's themes are asked for, so that they draw on its cap."""
    return f"{account}/{THEMES_METRIC}"


def save_themes(db: Database, scope: Scope, themes: str) -> None:
    db.execute(
        "INSERT INTO themes VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (evaluator, eval_ver, run) DO"
        " UPDATE SET found_at = excluded.found_at, since = excluded.since, until = excluded.until,"
        " themes = excluded.themes",
        [*_key(scope), db.now, scope.since, scope.until, themes],
    )


def stored_themes(db: Database, scope: Scope) -> StoredThemes | None:
    """The latest for the scope's version and run, whatever their period."""
    rows = db.query(
        "SELECT found_at, since, until, themes FROM themes"
        " WHERE evaluator = ? AND eval_ver = ? AND run = ? AND found_at >= ?",
        [*_key(scope), db.text_since],
    )
    return StoredThemes(*rows[0]) if rows else None


def all_stored(db: Database, req_ids: set[str]) -> bool:
    found = db.find("SELECT DISTINCT req_id FROM outcomes WHERE req_id", [*req_ids])
    return len(found) == len(req_ids)


def accounts_that_failed(db: Database, req_ids: Sequence[str]) -> set[str]:
    """The evaluators whose themes may quote the reason of one of these requests."""
    rows = db.find("SELECT evaluator FROM outcomes WHERE passed = 0 AND req_id", req_ids)
    return {_account(name) for (name,) in rows}


def theme_work(db: Database, accounts: Collection[str]) -> ThemeWork:
    """It reads every outcome, so call it outside a writing transaction."""
    sql = "SELECT seq, content_hash FROM outcomes WHERE evaluator"
    rows = db.find(sql, [trial_id(it) for it in accounts])
    return ThemeWork(set(accounts), [seq for seq, _ in rows], {content for _, content in rows})


def erase_themes(db: Database, work: ThemeWork) -> Counter[str]:
    """All but the votes. Gives the number of rows, by table."""
    rows = Counter(outcomes=delete_by_seq(db, work.seqs))
    stored = db.query("SELECT DISTINCT evaluator FROM themes")
    names = [name for (name,) in stored if _account(name) in work.accounts]
    rows["themes"] = db.each("DELETE FROM themes WHERE evaluator", names)
    return rows


def _key(scope: Scope) -> tuple[str, str, int]:
    return scope.evaluator, scope.eval_ver, scope.sample.run if scope.sample else 0


def _account(evaluator: str) -> str:
    return evaluator.partition("/")[0]
