"""The geometry of the charts, in percent of their boxes. Templates draw it at any width."""

from calendar import monthrange
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from math import ceil, floor
from typing import NamedTuple

from venire.evidence.reports.figures import Figures, Rate
from venire.store.judging.rollups import DAY, HOUR

_TIME_TICKS = 5
_STEPS = (1, 2, 5, 10, 20, 25)  # between two lines of the grid, in points
_MARK_GAP = 24  # the room that a mark's label needs
_LAST_SECOND = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()


class History(NamedTuple):
    """What a trend shows beside its own line. Each mapping is by period."""

    models: Mapping[str, Mapping[str, float]] = {}  # each model's rates
    others: Mapping[str, tuple[str, Figures]] = {}  # other versions, where this one has no rate
    marks: Mapping[str, str] = {}  # what changed there


class TrendPoint(NamedTuple):
    """One period's rate on a trend chart, with the ends of its interval."""

    x: float
    y: float
    top: float
    bottom: float
    period: str
    rate: Rate
    outcomes: int
    version: str | None  # if it is not the one that the chart is about
    times: dict[str, str]


class Line(NamedTuple):
    name: str
    stretches: list[list[tuple[float, float]]]  # it breaks where a period has no rate
    rates: Mapping[str, float] = {}  # by period

    @property
    def path(self) -> str:
        return "".join("M" + " ".join(f"{x},{y}" for x, y in it) for it in self.stretches)

    @property
    def lone_points(self) -> str:
        """A path that draws only the round ends of its stroke."""
        return "".join(f"M{it[0][0]},{it[0][1]}h0" for it in self.stretches if len(it) == 1)


class Mark(NamedTuple):
    x: float
    text: str
    has_room: bool


class Trend(NamedTuple):
    """A trend chart: the lines of rates, the band of intervals, and the axes."""

    points: list[TrendPoint]
    columns: list[tuple[float, float]]  # the left edge and the width that belong to each point
    line: Line
    band: str
    models: list[Line]
    others: list[Line]
    marks: dict[str, Mark]  # by period
    grid: list[tuple[float, int]]  # where, and the percentage there
    times: list[tuple[float, str]]
    corrected: tuple[float, float, float] | None  # y, top and bottom


def rate_of(figures: Figures) -> Rate | None:
    """The pass rate; A's share of all pairs; or the mean, for a producer that sends no verdicts."""
    if figures.pairs:
        return figures.pairs.get("a")
    if figures.pass_rate is not None and figures.interval:
        return Rate(figures.pass_rate, figures.interval, figures.bounds)
    mean = figures.mean
    return Rate(mean.value, mean.interval, mean.bounds) if mean else None


def trend(
    periods: Mapping[str, Figures], corrected: Rate | None, history: History | None = None
) -> Trend | None:
    """`periods` are named as a report names them."""
    history = history or History()
    shown: dict[str, tuple[str | None, Figures]] = dict(history.others)
    shown |= {name: (None, it) for name, it in periods.items() if rate_of(it)}
    starts = {name: period_start(name) for name in shown}
    rates = {
        n: rate for n in sorted(shown, key=starts.__getitem__) if (rate := rate_of(shown[n][1]))
    }
    if not rates:
        return None
    ends = [end for it in (*rates.values(), corrected) if it for end in it.interval]
    low, high, step = _axis(ends + [v for it in history.models.values() for v in it.values()])
    first, last = min(starts.values()), max(starts.values())

    def height(value: float) -> float:
        return round((high - 100 * value) / (high - low) * 100, 2)

    def heights(it: Rate) -> tuple[float, float, float]:
        return height(it.rate), height(it.interval[1]), height(it.interval[0])

    def place(name: str) -> float:
        return round(100 * (starts[name] - first) / (last - first), 2) if last > first else 50

    points = [
        TrendPoint(place(n), *heights(it), n, it, shown[n][1].outcomes, shown[n][0], _times(n))
        for n, it in rates.items()
    ]
    own = [p for p in points if not p.version]

    def line(model: str, its: Mapping[str, float]) -> Line:
        parts = (some for has, some in groupby(own, lambda p: p.period in its) if has)
        return Line(model, [[(p.x, height(its[p.period])) for p in it] for it in parts], its)

    edge = [(p.x, p.top) for p in own] + [(p.x, p.bottom) for p in reversed(own)]
    borders = [-1, *((a.x + b.x) / 2 for a, b in pairwise(points)), 101]
    return Trend(
        points,
        [(round(left, 2), round(right - left, 2)) for left, right in pairwise(borders)],
        Line("", [[(p.x, p.y) for p in own]] if own else []),
        " ".join(f"{x},{y}" for x, y in edge),
        [line(model, its) for model, its in history.models.items()],
        [
            Line(version, [[(p.x, p.y) for p in its]])
            for version, its in groupby(points, lambda p: p.version)
            if version
        ],
        _marks(points, history.marks),
        [(height(v / 100), v) for v in range(low, high + 1, step)],
        [(p.x, _label(p.period, starts[p.period])) for p in _tick_points(points)],
        heights(corrected) if corrected else None,
    )


def _marks(points: Sequence[TrendPoint], texts: Mapping[str, str]) -> dict[str, Mark]:
    """Where labels would collide, a version's comes before a run's, and a later one first."""
    marked = [p for p in reversed(points) if p.period in texts]
    marks: dict[str, Mark] = {}
    for p in sorted(marked, key=lambda p: not texts[p.period].startswith("version")):
        near = (it for it in marks.values() if it.has_room and abs(it.x - p.x) < _MARK_GAP)
        marks[p.period] = Mark(p.x, texts[p.period], not any(near))
    return marks


def at(value: float, low: float = 0, high: float = 1) -> str:
    """A value's position along an axis, as a percentage clamped to it."""
    return f"{min(max((value - low) / (high - low), 0), 1):.2%}"


def _axis(values: Sequence[float]) -> tuple[int, int, int]:
    least, most = 100 * min(values), 100 * max(values)
    step = next((step for step in _STEPS if most - least <= 3.5 * step), _STEPS[-1])
    high = min(max(ceil(most / step) * step, step), 100)
    return min(max(floor(least / step) * step, 0), high - step), high, step


def period_start(period: str) -> datetime:
    date, mark, hour = period.partition("T")
    year, _, rest = date.partition("-")
    day = f"{rest}-01" if rest.isdigit() else rest
    return datetime.fromisoformat(f"{year:0>4}-{day}{mark}{hour}").replace(tzinfo=UTC)


def period_end(period: str) -> float:
    start = period_start(period)
    if period.count("-") == 1 and "W" not in period:
        return start.timestamp() + monthrange(start.year, start.month)[1] * DAY
    return start.timestamp() + (HOUR if "T" in period else 7 * DAY if "W" in period else DAY)


def _times(period: str) -> dict[str, str]:
    """The Outcomes page's filter for a period."""
    start = period_start(period)
    end = datetime.fromtimestamp(min(period_end(period), _LAST_SECOND), UTC)
    if "T" in period:
        return {"since": start.isoformat()[:16], "until": end.isoformat()[:16]}
    return {"since": str(start.date()), "until": str((end - timedelta(microseconds=1)).date())}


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
