"""The dashboard: its templates, and what each of them is given."""

from importlib import import_module


def warm_up() -> None:
    """Spares the first page the wait for imports and for its templates."""
    from venire.service.dashboard.rendering import compile_templates

    compile_templates()
    for name in (
        "venire.service.dashboard.overview",
        "venire.service.dashboard.judge",
        "scipy.special",
    ):
        import_module(name)
