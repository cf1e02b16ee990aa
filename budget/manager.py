"""All of one process's budgets, and their reconciliation with the ledger."""

from collections.abc import Awaitable, Callable

from venire.budget.budget import Budget
from venire.budget.ledger import Balance, Grants, Room, Statement
from venire.budget.money import Nanos
from venire.core import Clock


class BudgetManager:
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
        self._budgets: dict[str, Budget] = {}

    def budget(self, evaluator: str, cap: Nanos | None) -> Budget:
        if evaluator not in self._budgets:
            self._budgets[evaluator] = Budget(evaluator, self._clock, self._ask_ledger)
        self._budgets[evaluator].cap = cap
        return self._budgets[evaluator]

    @property
    def waiting(self) -> bool:
        return any(budget.waiting for budget in self._budgets.values())

    @property
    def run_room(self) -> Room | None:
        if self._run_cap is None:
            return None
        taken = sum(budget.taken for budget in self._budgets.values())
        return Room(self._run_cap - taken, "--max-usd", self._run_cap)

    def suspend(self) -> None:
        for budget in self._budgets.values():
            budget.suspend()

    async def reconcile(
        self, commit: Callable[[Statement], Awaitable[Grants]], *, closing: bool = False
    ) -> None:
        """Report to the ledger through `commit`, and hand out what it grants."""
        reports = {budget: budget.report(closing=closing) for budget in self._budgets.values()}
        entries = [entry for entries, _ in reports.values() for entry in entries]
        run = Balance(
            used=sum(budget.spent + budget.forfeited + budget.batched for budget in reports),
            held=sum(entry.held for entry in entries),
            holders=len({entry.evaluator for entry in entries if entry.held}),
        )
        demands = [demand for _, demand in reports.values()]
        # Timed from before the commit, so a grant expires here no later than in the ledger.
        asked_at = self._clock.time()
        grants = await commit(Statement(entries, demands, self.total_cap, self._run_cap, run))
        until = asked_at + min(self._lease, grants.seconds_left)
        for budget, (reported, demand) in reports.items():
            grant = grants.by_evaluator[budget.evaluator]
            budget.accept(reported, demand.want, grant, grants.day, until)
