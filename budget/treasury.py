"""All of one process's purses, and their exchange with the ledger."""

from collections.abc import Awaitable, Callable

from venire.budget.ledger import Grants, Room, Standing, Statement
from venire.budget.money import Nanos
from venire.budget.purse import Purse
from venire.transports import Clock


class Treasury:
    def __init__(
        self,
        clock: Clock,
        lease: float,
        ask_ledger: Callable[[bool], None],
        *,
        total_cap: Nanos | None = None,
        run_cap: Nanos | None = None,
    ) -> None:
        self.total_cap = total_cap
        self._run_cap = run_cap
        self._clock = clock
        self._lease = lease
        self._ask_ledger = ask_ledger
        self._purses: dict[str, Purse] = {}

    def purse(self, evaluator: str, cap: Nanos | None) -> Purse:
        if evaluator not in self._purses:
            self._purses[evaluator] = Purse(evaluator, self._clock, self._ask_ledger)
        self._purses[evaluator].cap = cap
        return self._purses[evaluator]

    @property
    def waiting(self) -> bool:
        return any(purse.waiting for purse in self._purses.values())

    @property
    def run_room(self) -> Room | None:
        if self._run_cap is None:
            return None
        return Room(self._run_cap - sum(p.taken for p in self._purses.values()), "--max-usd")

    def suspend(self) -> None:
        for purse in self._purses.values():
            purse.suspend()

    async def exchange(
        self, commit: Callable[[Statement], Awaitable[Grants]], *, closing: bool = False
    ) -> None:
        """Report to the ledger through `commit`, and hand out what it grants."""
        reports = {purse: purse.report(closing=closing) for purse in self._purses.values()}
        entries = [entry for entries, _ in reports.values() for entry in entries]
        run = Standing(
            used=sum(purse.spent + purse.forfeited + purse.batched for purse in reports),
            held=sum(entry.held for entry in entries),
            holders=len({entry.evaluator for entry in entries if entry.held}),
        )
        demands = [demand for _, demand in reports.values()]
        # Counted from before the commit, a block ends here no later than it does in the ledger.
        asked_at = self._clock.time()
        grants = await commit(Statement(entries, demands, self.total_cap, self._run_cap, run))
        until = asked_at + min(self._lease, grants.seconds_left)
        for purse, (reported, demand) in reports.items():
            grant = grants.by_evaluator[purse.evaluator]
            purse.accept(reported, demand.want, grant, grants.day, until)
