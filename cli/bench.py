"""`midspan bench`: how fast are the answers?"""

import importlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from midspan.bench.editor import start_editor
from midspan.bench.latency import (
    BASELINE,
    MIDSPAN,
    LatencyReport,
    measure_latency,
    one_core_busy,
    time_start,
)
from midspan.bench.llama_server import LlamaServer
from midspan.bench.replay import INSTANT_MS, KEYS_PER_S, ReplayReport, keys_of, replay_typing
from midspan.bench.typing_holes import choose_holes
from midspan.cli import engines
from midspan.cli.bench_options import describe_machine, folder_argument, seed_option
from midspan.cli.completers import engine_for_typing, engine_options, settings_from_flags
from midspan.cli.printing import json_option, print_json

SCENARIOS = ("idle", "busy", "typing", "start")
SERVER_COMMAND = (*engines.MIDSPAN, "lsp")
SUBCOMMANDS = ("cpu", "drafts", "edits", "gpu", "keys", "project", "serve", "server")
"""Each is the `command` of `cli/bench_NAME.py`."""


@click.command()
@folder_argument
@click.option("--against", metavar="URL", help="Time a llama.cpp server on the same holes.")
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice(SCENARIOS),
    multiple=True,
    default=SCENARIOS,
    help="Run only this. May be repeated.",
)
@click.option("--holes", type=click.IntRange(1, 10**4), default=20, show_default=True, metavar="N")
@click.option(
    "--keys",
    type=click.IntRange(1),
    default=240,
    show_default=True,
    metavar="N",
    help="The most keys to type in the typing scenario.",
)
@seed_option
@json_option
@engine_options
def time_requests(
    folder: Path,
    against: str | None,
    scenarios: Sequence[str],
    holes: int,
    keys: int,
    seed: int,
    as_json: bool,
    **flags: object,
) -> None:
    """Measure speed, by typing the code in FOLDER into the real language server."""
    engine = engine_for_typing(settings_from_flags(flags))
    baseline = LlamaServer(against) if against else None
    chosen = choose_holes(folder, holes + 1, seed)

    latencies: dict[str, LatencyReport] = {}
    typing = None
    # Drawing on a timer would take CPU time in the middle of a measurement.
    with Progress(console=Console(stderr=True), auto_refresh=False) as progress:
        advance = partial(progress.update, advance=1, refresh=True)
        for name, load in (("idle", nullcontext), ("busy", one_core_busy)):
            if name in scenarios:
                step = partial(advance, progress.add_task(name, total=len(chosen)))
                with (
                    start_editor(
                        SERVER_COMMAND, engine | {"prefetch": False, "max_lines": 1}
                    ) as editor,
                    load(),
                ):
                    latencies[name] = measure_latency(editor, baseline, chosen, step)
        if "typing" in scenarios:
            keys = min(keys, sum(len(keys_of(hole)) for hole in chosen[1:]))
            step = partial(advance, progress.add_task("typing", total=keys))
            with start_editor(SERVER_COMMAND, engine | {"prefetch": True}) as editor:
                typing = replay_typing(editor, chosen, keys, step)
    start_s = time_start(SERVER_COMMAND, engine, chosen) if "start" in scenarios else None

    machine = describe_machine()
    if as_json:
        setup = {**engine, "holes": len(chosen) - 1, "seed": seed, "machine": machine}
        results = {name: asdict(report) for name, report in latencies.items()}
        results |= {"typing": asdict(typing)} if typing else {}
        results |= {"start": {"p50_s": start_s}} if start_s else {}
        print_json(setup=setup, **results)
        return
    click.echo(f"{engine['model']} on {machine}; holes: {len(chosen) - 1}")
    for name in latencies:
        _print_latency(name, latencies)
    if typing:
        _print_typing(typing)
    if start_s:
        click.echo(f"\nFrom starting the server to its first answer: {start_s:.1f} s")


class BenchGroup(click.Group):
    """Runs `time_requests` unless the first argument names another benchmark."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in SUBCOMMANDS:
            return time_requests
        found: click.Command = importlib.import_module(f"midspan.cli.bench_{cmd_name}").command
        return found

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_claimed = args and args[0] in (*SUBCOMMANDS, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_claimed else ["", *args])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        time_requests.format_options(ctx, formatter)
        self.format_commands(ctx, formatter)


command = BenchGroup("bench", help=time_requests.help, subcommand_metavar="[FOLDER] | COMMAND")


def _print_latency(name: str, latencies: Mapping[str, LatencyReport]) -> None:
    report = latencies[name]
    titles = [
        "p50\nms",
        "p95\nms",
        "Context\nrows",
        "Passes",
        "Rows",
        "Tokens\na pass",
        "Not\nempty",
    ]
    table = Table("", "", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for title in titles:
        table.add_column(title, justify="right", min_width=6)
    for situation in report.sides[MIDSPAN]:
        for side, situations in report.sides.items():
            if each := situations.get(situation):
                times = f"{each.p50_ms:.1f}", f"{each.p95_ms:.1f}"
                work = (each.context_rows, each.passes, each.rows, each.tokens_per_pass)
                label = situation if side == MIDSPAN else ""
                table.add_row(
                    label, side, *times, *map("{:.1f}".format, work), f"{each.answered:.0%}"
                )
    click.secho("\nIdle machine" if name == "idle" else "\nOne core busy", bold=True)
    Console().print(table)

    references = {BASELINE: report.sides.get(BASELINE)}
    if name == "busy" and "idle" in latencies:
        references["idle"] = latencies["idle"].sides[MIDSPAN]
    for label, reference in references.items():
        if reference:
            ratios = (
                f"{situation} {each.p50_ms / reference[situation].p50_ms:.2f}x"
                for situation, each in report.sides[MIDSPAN].items()
                if situation in reference
            )
            click.echo(f"Median time beside {label}: {', '.join(ratios)}")
    if both := report.ratios_where_both_answered:
        ratios = (f"{situation} {ratio:.2f}x" for situation, ratio in both.items())
        click.echo(f"On the holes that both answered: {', '.join(ratios)}")
    peak = f", {report.peak_memory_mb:.0f} MB at its peak" if report.peak_memory_mb else ""
    click.echo(f"Server memory: {report.loaded_memory_mb:.0f} MB once loaded{peak}")


def _print_typing(report: ReplayReport) -> None:
    click.secho(f"\nTyping {report.keys} keys, {KEYS_PER_S} a second", bold=True)
    shares = {
        f"A suggestion within {INSTANT_MS} ms": report.instant,
        "Any answer before the next key": report.answered,
        "A suggestion before the next key": report.in_time,
        "The right one before the next key": report.in_time_and_right,
    }
    for label, share in shares.items():
        click.echo(f"{label:34} {share.value:4.0%} of keys")
    click.echo(f"Server CPU: {report.cpu_s:.1f} s in {report.wall_s:.1f} s")
