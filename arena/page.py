"""The report as one page that needs no script and no network."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

import jinja2

from midspan.arena import wording
from midspan.arena.events import Mode
from midspan.arena.report import Report
from midspan.core.estimates import Estimate

MOST_TICKS = 5


@dataclass(frozen=True)
class Mark:
    label: str
    estimate: Estimate
    caption: str


class Plot:
    """A dot on a bar for each arm, over one axis."""

    def __init__(
        self, title: str, marks: list[Mark], unit: str = "", from_zero: bool = False
    ) -> None:
        self.title, self.marks, self.unit = title, marks, unit
        values = [0] * from_zero + [v for mark in marks for v in astuple(mark.estimate)]
        self.ticks = _round_ticks(min(values, default=0), max(values, default=0))

    def percent(self, value: float) -> str:
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


def render_page(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        report=report,
        wording=wording,
        rating_plot=Plot("Rating and its 95% interval", list(_rating_marks(report))),
        usage_plots={mode: _usage_plots(report, mode) for mode in wording.MODE_TITLES},
    )


def _rating_marks(report: Report) -> Iterable[Mark]:
    for each in report.ranking.ratings:
        caption = f"{each.rating.value:.0f} ({wording.interval(each.rating)})"
        yield Mark(each.arm, each.rating, f"{caption}, {wording.counted(each.votes, 'vote')}")


def _usage_plots(report: Report, mode: Mode) -> list[Plot]:
    acceptance, latency = [], []
    for row in report.usage:
        if row["mode"] != mode or row["language"] is not None:
            continue
        if share := row["acceptance"]:
            percent = Estimate(100 * share.value, 100 * share.low, 100 * share.high)
            caption = f"{share.value:.0%} of {wording.counted(row['requests'], 'request')}"
            acceptance.append(Mark(row["arm"], percent, caption))
        p50, p95 = row["latency_p50_ms"], row["latency_p95_ms"]
        if p50 is not None and p95 is not None:
            latency.append(Mark(row["arm"], Estimate(p50, p50, p95), f"{p50:.0f} to {p95:.0f} ms"))
    return [
        Plot("Acceptance and its 95% interval", acceptance, "%", from_zero=True),
        Plot("Latency, from the median to the 95th percentile", latency, from_zero=True),
    ]


def _round_ticks(low: float, high: float) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten that enclose the range."""
    high = max(high, low + 1)
    least_step = (high - low) / MOST_TICKS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
    return [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
