"""The money behind one judgment."""

from venire.budget.money import Nanos
from venire.budget.purse import Account, Purse


class Hold:
    """Reserves for all of a judgment's calls at once, so that none is left half paid."""

    __slots__ = ("_account", "_pooled", "_purse", "_unsent")

    def __init__(self, purse: Purse, account: Account, amount: Nanos) -> None:
        self._purse = purse
        self._account = account
        self._unsent = amount
        self._pooled = True

    async def take(self, amount: Nanos) -> Account:
        """Cover one attempt. The caller settles or forfeits it, or gives it back."""
        if amount <= self._unsent and self._purse.is_current(self._account):
            self._unsent -= amount
            return self._account
        # Waiting while holding unsent money could leave every judgment waiting for the others.
        self.close()
        return await self._purse.reserve(amount, first=True)

    def give_back(self, account: Account, amount: Nanos) -> None:
        """The attempt cost nothing; its money can cover the next."""
        if self._pooled:
            self._unsent += amount
        else:
            self._purse.release(account, amount)

    def close(self) -> None:
        self._pooled = False
        if self._unsent:
            unsent, self._unsent = self._unsent, 0
            self._purse.release(self._account, unsent)
