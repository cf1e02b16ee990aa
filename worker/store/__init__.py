"""Where outcomes, votes and spend are kept."""

from venire.store.db.database import Database, StoreError, StoreUnavailable
from venire.store.store import Store, store_exists

__all__ = ["Database", "Store", "StoreError", "StoreUnavailable", "store_exists"]
