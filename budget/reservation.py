"""The money behind one judgment."""

from venire.budget.budget import Account, Budget
from venire.budget.money import Nanos


class Reservation:
    """Reserves for all of a judgment's calls at once, so that none is left half paid."""

    __slots__ = ("_account", "_budget", "_pooled", "_unsent")

    def __init__(self, budget: Budget, account: Account, amount: Nanos) -> None:
        self._budget = budget
        self._account = account
        self._unsent = amount
        self._pooled = True

    async def take(self, amount: Nanos) -> Account:
        """Cover one attempt. The caller settles or forfeits it, or gives it back."""
        if amount <= self._unsent and self._budget.is_current(self._account):
            self._unsent -= amount
            return self._account
        # Waiting while holding unsent money could leave every judgment waiting for the others.
        self.close()
        return await self._budget.reserve(amount, first=True)

    def give_back(self, account: Account, amount: Nanos) -> None:
        """The attempt cost nothing; its money can cover the next."""
        if self._pooled:
            self._unsent += amount
        else:
            self._budget.release(account, amount)

    def close(self) -> None:
        self._pooled = False
        if self._unsent:
            unsent, self._unsent = self._unsent, 0
            self._budget.release(self._account, unsent)
