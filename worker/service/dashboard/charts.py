"""The geometry of the charts, in percent of their boxes. Templates draw it at any width."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from math import ceil, floor
from typing import NamedTuple

from venire.evidence.reports.figures import Figures, Rate

_TIME_TICKS = 5
_STEPS = (1, 2, 5, 10, 20, 25)  # between two lines of the grid, in points


class TrendPoint(NamedTuple):
    """One period's rate on a trend chart, with the ends of its interval."""

    x: float
    y: float
    top: float
    bottom: float
    period: str
    rate: Rate
    n: int


class Trend(NamedTuple):
    """A trend chart: the line of rates, the band of intervals, and the axes."""

    points: list[TrendPoint]
    line: str
    band: str
    grid: list[tuple[float, int]]  # where, and the percentage there
    times: list[tuple[float, str]]
    corrected: tuple[float, float, float] | None  # y, top and bottom


def rate_of(figures: Figures) -> Rate | None:
    """The pass rate; or the mean value, for a producer that sends no verdicts."""
    if figures.pass_rate is not None and figures.interval:
        return Rate(figures.pass_rate, figures.interval, figures.bounds)
    mean = figures.mean
    return Rate(mean.value, mean.interval, mean.bounds) if mean else None


def trend(periods: Mapping[str, Figures], corrected: Rate | None) -> Trend | None:
    """`periods` are in order, and named as a report names them."""
    rates = {name: rate for name, it in periods.items() if (rate := rate_of(it))}
    if not rates:
        return None
    low, high, step = _axis([*rates.values(), *filter(None, [corrected])])
    starts = {name: _start(name) for name in rates}
    first, last = min(starts.values()), max(starts.values())

    def heights(it: Rate) -> tuple[float, float, float]:
        y, bottom, top = ((high - 100 * v) / (high - low) * 100 for v in (it.rate, *it.interval))
        return round(y, 2), round(top, 2), round(bottom, 2)

    def place(name: str) -> float:
        return round(100 * (starts[name] - first) / (last - first), 2) if last > first else 50

    points = [TrendPoint(place(n), *heights(it), n, it, periods[n].n) for n, it in rates.items()]
    edge = [(p.x, p.top) for p in points] + [(p.x, p.bottom) for p in reversed(points)]
    return Trend(
        points,
        " ".join(f"{p.x},{p.y}" for p in points),
        " ".join(f"{x},{y}" for x, y in edge),
        [(round((high - v) / (high - low) * 100, 2), v) for v in range(low, high + 1, step)],
        [(p.x, _label(p.period, starts[p.period])) for p in _tick_points(points)],
        heights(corrected) if corrected else None,
    )


def at(value: float, low: float = 0, high: float = 1) -> str:
    """A value's position along an axis, as a percentage clamped to it."""
    return f"{min(max((value - low) / (high - low), 0), 1):.2%}"


def _axis(rates: Sequence[Rate]) -> tuple[int, int, int]:
    least = 100 * min(it.interval[0] for it in rates)
    most = 100 * max(it.interval[1] for it in rates)
    step = next((step for step in _STEPS if most - least <= 3.5 * step), _STEPS[-1])
    high = min(max(ceil(most / step) * step, step), 100)
    return min(max(floor(least / step) * step, 0), high - step), high, step


def _start(period: str) -> datetime:
    date, mark, hour = period.partition("T")
    year, _, rest = date.partition("-")
    day = f"{rest}-01" if rest.isdigit() else rest
    return datetime.fromisoformat(f"{year:0>4}-{day}{mark}{hour}").replace(tzinfo=UTC)


def _label(period: str, start: datetime) -> str:
    if "T" in period:
        return f"{start:%b} {start.day}, {start:%H:%M}"
    return f"{start:%b} {start.day}" if period.count("-") == 2 else f"{start:%b %Y}"


def _tick_points(points: Sequence[TrendPoint]) -> list[TrendPoint]:
    """Points to label, far enough apart to be read."""
    gap = 100 / (_TIME_TICKS - 1)
    chosen = [points[0]]
    for point in points[1:]:
        if point.x == 100 or chosen[-1].x + gap * 0.98 <= point.x <= 100 - gap * 0.8:
            chosen.append(point)
    return chosen
