"""The dashboard: its templates, and what each of them is given."""

from importlib import import_module


def load_statistics() -> None:
    """Spares the first page the wait for these imports."""
    for name in ("venire.service.pages.overview", "venire.service.pages.judge", "scipy.special"):
        import_module(name)
