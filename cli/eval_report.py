"""An evaluation's figures, and how they are printed."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import RenderableType
from rich.table import Table

from midspan.bench.bodies import Bodies
from midspan.bench.quality import Speculation, Summary
from midspan.bench.showing import Reliability, Showing
from midspan.cli.printing import interval, table


@dataclass(frozen=True)
class Report:
    """A part is empty where the run says nothing about it."""

    overall: Summary
    languages: dict[str, Summary]
    showing: list[Showing]
    reliability: Reliability | None
    speculation: Speculation | None
    bodies: Bodies | None

    def paragraphs(self) -> Iterator[RenderableType]:
        overall = self.overall
        yield self._quality_table()
        yield (
            f"Brackets hold 95% intervals. {overall.answered.value:.0%} of tasks got an answer.\n"
            f"Per answer: {overall.passes_per_answer:.1f} passes, "
            f"{overall.rows_per_answer:.0f} rows and {overall.context_rows_per_answer:.0f} context "
            f"rows; {overall.tokens_per_pass:.2f} tokens a pass; median {overall.median_ms:.0f} ms."
        )
        if bodies := self.bodies:
            yield table(
                ["Bodies that", "Share"],
                [
                    ["span two lines or more", interval(bodies.several_lines)],
                    ["leave the file parsing", interval(bodies.parse)],
                    ["hold a control token", interval(bodies.control_token)],
                    ["loop", interval(bodies.loop)],
                ],
            )
        if self.showing:
            yield table(
                ["Eagerness", "Shown", "Right", "Confidence", "Characters", "When right"],
                [_showing_row(row) for row in self.showing],
            )
        if self.reliability:
            yield (
                f"Calibration error: {100 * self.reliability.calibration_error:.1f} points between "
                "the answers' confidence and how often they were right."
            )
        if speculation := self.speculation:
            yield (
                f"Speculation: {speculation.accepted_per_cycle:.2f} drafted tokens accepted a "
                f"cycle, {speculation.acceptance:.0%} of those drafted; "
                f"{speculation.drafted_share:.0%} of all tokens came from drafts."
            )

    def _quality_table(self) -> Table:
        is_tested = self.overall.pass_at_1 is not None
        rows = []
        overall = [("all", self.overall)] if len(self.languages) > 1 else []
        for name, summary in [*self.languages.items(), *overall]:
            estimates = [summary.pass_at_1] if is_tested else []
            estimates += [summary.exact_match, summary.edit_similarity]
            rows.append([name, str(summary.tasks), *map(interval, estimates)])
        titles = ["Language", "Tasks", *["pass@1"] * is_tested, "Exact match", "Edit similarity"]
        return table(titles, rows)


def _showing_row(row: Showing) -> list[str]:
    means = (
        [f"{row.confidence:.0%}", f"{row.visible_chars:.1f}", f"{row.right_chars:.1f}"]
        if row.right
        else ["-"] * 3
    )
    return [f"{row.eagerness:g}", interval(row.shown), interval(row.right), *means]
