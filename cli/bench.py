"""`midspan bench` and its subcommands: how fast are the answers?"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import click
from rich.console import Console

from midspan.bench import latency, serve_sweep, server_overhead
from midspan.bench.editor import Editor, start_editor
from midspan.bench.estimates import Figures
from midspan.bench.keys_saved import Suggest, savings, type_line
from midspan.bench.llama_server import LlamaServer
from midspan.bench.project_cost import wait_until_indexed
from midspan.bench.quality import request_for
from midspan.bench.real_code import sample_real_code
from midspan.bench.replay import INSTANT_MS, KEYS_PER_S, replay_typing
from midspan.bench.serve_sides import llama_side, midspan_side
from midspan.bench.serve_sweep import BATCHED, CLIENTS, UNBATCHED, Side
from midspan.bench.timing import BASELINE, MIDSPAN
from midspan.bench.typing_holes import PREFIX_CHARS, choose_holes, shortened
from midspan.cli import bench_edits, bench_project, engines
from midspan.cli.bench_options import count_option, describe_machine, folder_argument, seed_option
from midspan.cli.complete import eagerness_option
from midspan.cli.completers import (
    build_completer,
    engine_for_typing,
    engine_options,
    load_with_progress,
    options_of,
    settings_from_flags,
)
from midspan.cli.printing import (
    Part,
    grid,
    json_option,
    listing,
    print_report,
    setup_of,
    table,
    track,
)
from midspan.cli.progress import terminal_progress
from midspan.core.completion import Request, Trigger
from midspan.core.schema import Settings

SCENARIOS = {
    "idle": "Idle,\ninvoked",
    "busy": "Busy,\ninvoked",
    "automatic": "Automatic",
    "typing": f"Typing {KEYS_PER_S} keys a second (instant: {INSTANT_MS} ms)",
    "start": "From a new server to its first answer",
}
SERVER_COMMAND = (*engines.MIDSPAN, "lsp")
TIMED_STARTS = 5
MAX_SERVE_KEYS = 7
"""A hole's line has at least this many characters left."""

against_option = click.option("--against", metavar="URL", help="Measure a llama.cpp server too.")


class BenchGroup(click.Group):
    """Runs the command with no name, unless the first argument names another."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_claimed = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_claimed else ["", *args])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.commands[""].format_options(ctx, formatter)
        self.format_commands(ctx, formatter)


command = BenchGroup(
    "bench",
    {"edits": bench_edits.command, "project": bench_project.command},
    help="Measure speed, by typing FOLDER's code into the language server.",
    subcommand_metavar="[FOLDER] | COMMAND",
)


@click.command(hidden=True)
@folder_argument
@against_option
@click.option(
    "--scenario",
    type=click.Choice(SCENARIOS),
    multiple=True,
    default=list(SCENARIOS),
    help="Run only this. May be repeated.",
)
@count_option("--holes", 20, "Holes for each scenario.")
@count_option("--keys", 240, "The most keys to type in the typing scenario.", most=None)
@seed_option
@json_option
@eagerness_option
@engine_options
def time_requests(
    folder: Path,
    against: str | None,
    scenario: Sequence[str],
    holes: int,
    keys: int,
    seed: int,
    as_json: bool,
    **flags: object,
) -> None:
    settings, baseline = settings_from_flags(flags), LlamaServer(against) if against else None
    engine = engine_for_typing(settings)
    if engine["verify"] == "rank":  # Else `auto` could give invoked requests to a second model.
        from midspan.engine.loading.automatic_model import preset_for

        engine["model"] = preset_for(options_of(settings, in_editor=True))
    whole = choose_holes(folder, holes + 1, seed)
    short = [shortened(hole) for hole in whole]
    eagerness = settings.eagerness if {"automatic", "typing"} & set(scenario) else 1.0
    setup = setup_of(settings, "", eagerness, holes=len(whole) - 1, seed=seed) | engine
    # Set for each language, where it wins over the user's files and the workspace's.
    engine["languages"] = {hole.language: {"eagerness": eagerness} for hole in whole}

    @contextmanager
    def start(root: Path | None = None, **features: object) -> Iterator[Editor]:
        with start_editor(SERVER_COMMAND, engine | features, root=root) as editor:
            yield editor
            setup["loaded"] = editor.explain()["model"]

    figures: Figures = {}
    for name, load in ("idle", nullcontext), ("busy", latency.one_core_busy):
        if name in scenario:
            with start(prefetch=False, max_lines=1) as editor, load():
                figures[name] = latency.measure_latency(editor, baseline, track(short, name))
    if "automatic" in scenario:
        setup["project"] = settings.sends_project
        with start(folder.resolve(), prefetch=True, project=settings.sends_project) as editor:
            latency.load_model(editor, whole[0])
            if settings.sends_project:
                click.echo(f"Waiting for the index of {folder.resolve()}", err=True)
                wait_until_indexed(editor)
            rounds = track(whole, "automatic")
            figures["automatic"] = latency.measure_latency(editor, None, rounds, Trigger.AUTOMATIC)
    if "typing" in scenario:
        with start(prefetch=True) as editor:
            latency.load_model(editor, short[0])
            figures["typing"] = replay_typing(editor, track(short[1:], "typing"), keys)
    if "start" in scenario:
        figures["start"] = latency.time_start(start, track(short[: 1 + TIMED_STARTS], "start"))
    print_report(as_json, setup, figures, _scenario_tables(figures))


command.commands[""] = time_requests


def _scenario_tables(figures: Figures) -> Iterator[Part]:
    for name, report in figures.items():
        if "sides" not in report:
            yield listing(SCENARIOS[name], report)
            continue
        for side, rows in report["sides"].items():
            columns = [column for column in rows[latency.COLD] if column != "samples"]
            yield grid(f"{SCENARIOS[name]}:\n{side}", rows, columns)
        ours, others = report["sides"][MIDSPAN], {BASELINE: report["sides"].get(BASELINE, {})}
        if name == "busy" and "idle" in figures:
            others["idle"] = figures["idle"]["sides"][MIDSPAN]
        for label, theirs in others.items():
            if ratios := {s: ours[s]["p50_ms"] / theirs[s]["p50_ms"] for s in ours if s in theirs}:
                yield listing(f"Ratio of p50 to {label}", ratios)
        if ratios := report["ratios_where_both_answered"]:
            yield listing("Ratio where both answered", ratios)
        yield listing("Server", report, ["loaded_memory_mb", "peak_memory_mb"])


@command.command("keys")
@folder_argument
@against_option
@count_option("--lines", 70, "Lines to type.")
@seed_option
@json_option
@eagerness_option
@engine_options
def count_keys(
    folder: Path, against: str | None, lines: int, seed: int, as_json: bool, **flags: object
) -> None:
    """Count the keys that suggestions save in lines of FOLDER."""
    settings, server = settings_from_flags(flags), LlamaServer(against) if against else None
    tasks = list(islice(sample_real_code(folder, seed), lines))
    with terminal_progress() as progress:
        engine = build_completer(settings, progress)

    def window_of(request: Request) -> str:
        """Its start stays put while a line is typed, so that the server's cache serves."""
        return request.prefix[max(0, request.prefix.rfind("\n") - PREFIX_CHARS) :]

    sides: dict[str, Suggest] = {MIDSPAN: lambda request: engine.complete(request).text}
    if server:
        sides[BASELINE] = lambda request: server.continue_line(window_of(request), True).text
    figures = {
        name: savings([type_line(suggest, task, settings.eagerness) for task in track(tasks, name)])
        for name, suggest in sides.items()
    }
    setup = setup_of(settings, engine.description, settings.eagerness, seed=seed)
    print_report(as_json, setup, figures, [grid("", figures, list(figures[MIDSPAN]))])


@command.command("drafts")
@folder_argument
@count_option("--lines", 35, "Lines to finish.")
@seed_option
@click.option("--model", default="auto", help="A causal model.")
@click.option("--adapter", default="auto", help="A file from `midspan train`, `auto` or `none`.")
@json_option
def time_drafts(
    folder: Path, lines: int, seed: int, model: str, adapter: str, as_json: bool
) -> None:
    """Finish lines of FOLDER with no drafts, lookups, masks, and both."""
    from midspan.bench.drafts import Saving, measure

    tasks = islice(sample_real_code(folder, seed), lines)
    requests = [replace(request_for(task), max_lines=1) for task in tasks]
    settings = Settings(model=model, adapter=adapter, verify="exact")
    engine = load_with_progress(settings)
    rows = {saving.drafts: saving._asdict() for saving in measure(engine.pipeline, requests)}
    setup = setup_of(settings, engine.description, 1.0, lines=len(requests), seed=seed)
    text = [grid("Drafts", rows, Saving._fields[1:])]
    print_report(as_json, setup, {"drafts": list(rows.values())}, text)


@command.command("serve")
@folder_argument
@against_option
@count_option("--clients", CLIENTS, "How many type at once. May be repeated.", most=64)
@count_option("--keys", 2, "Keys to type in each file.", most=MAX_SERVE_KEYS)
@seed_option
@json_option
@engine_options
def time_serve(
    folder: Path,
    against: str | None,
    clients: Sequence[int],
    keys: int,
    seed: int,
    as_json: bool,
    **flags: object,
) -> None:
    """Time `midspan serve` as clients type, with batching on and off."""
    from midspan.serve.client import Address, RemoteEngine

    settings, levels = settings_from_flags(flags), sorted(set(clients))
    chosen = [shortened(hole) for hole in choose_holes(folder, max(2, *levels), seed)]
    holes = list(islice(cycle(chosen), levels[-1]))
    baseline = {BASELINE: llama_side(against, holes)} if against else {}

    def connect(url: str) -> RemoteEngine:
        return RemoteEngine(Address(url))

    def start(stack: ExitStack, flag: str) -> Side:
        nonlocal settings
        serve = [*engines.MIDSPAN, "serve", *engines.engine_flags(settings), flag]
        side = stack.enter_context(midspan_side(serve, connect, holes))
        if settings.model == "auto":  # The second server would find less of the card free.
            settings = settings.model_copy(update={"model": side.model})
        return side

    cells, neighbour = [], None
    for level in track(levels, "serve"):
        with ExitStack() as stack:  # New servers: a key that was typed before needs no pass.
            sides = {BATCHED: start(stack, "--batching"), UNBATCHED: start(stack, "--no-batching")}
            found = serve_sweep.sweep(sides | baseline, level, keys)
        cells += [cell for cell in found if not cell.is_cold or level == levels[-1]]
    text: list[Part] = ["\n".join(serve_sweep.describe_sweep(cells))]
    if len(holes) > 1:
        with ExitStack() as stack:
            calm, crowded = start(stack, "--batching"), start(stack, "--batching")
            neighbour = serve_sweep.measure_neighbour(calm.typists, crowded.typists)
        text.append(listing("A key beside another client's new file", neighbour))
    setup = setup_of(settings, sides[BATCHED].model, 1.0, holes=len(holes), keys=keys, seed=seed)
    print_report(as_json, setup, {"cells": cells, "neighbour": neighbour}, text)


@command.command("server")
@click.option("--keys", default=500, type=click.IntRange(2), help="Timed keys for each case.")
@click.option("--soak", default=20_000, type=click.IntRange(0), help="Keys for the memory check.")
@json_option
def time_server(keys: int, soak: int, as_json: bool) -> None:
    """Time the language server without a model, and watch its memory."""
    click.echo(f"Typing {keys:,} keys for each case, then {soak:,} more...", err=True)
    overhead = server_overhead.measure(keys, soak)
    times = grid("Answered from", overhead["timings"], ["p50_ms", "p95_ms"])
    memory = listing("Memory", overhead, ["soak_keys", "rss_before_mb", "rss_after_mb"])
    setup = {"loaded": "no model", "machine": describe_machine()}
    print_report(as_json, setup, overhead, [times, memory])


@command.command("cpu")
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M", show_default=True)
@click.option("--threads", default=2, type=click.IntRange(1), show_default=True)
@click.option("--cached", default=384, type=click.IntRange(0), show_default=True)
@click.option("--rank", default=32, type=click.IntRange(1), show_default=True)
@click.option("--repeats", default=9, type=click.IntRange(1), show_default=True)
def time_cpu(model: str, threads: int, cached: int, rank: int, repeats: int) -> None:
    """Time the CPU's native pass, from one row to a whole prompt."""
    from midspan.bench.cpu_pass import measure

    target, times_ms = measure(model, threads, cached, rank, repeats)
    rows = [(name, f"{median(some):.1f}", f"{min(some):.1f}") for name, some in times_ms.items()]
    Console().print(table((f"{model}\n{target}, {threads} threads", "Median ms", "Least ms"), rows))


@command.command("gpu", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def time_gpu(arguments: tuple[str, ...]) -> None:
    """Check and time kernels, graphs and completions on a CUDA card."""
    from midspan.bench.gpu import main  # It parses its own flags, to run on a bare host too.

    raise click.exceptions.Exit(main(arguments))
