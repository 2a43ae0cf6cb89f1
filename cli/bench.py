"""`midspan bench` and its subcommands: how fast are the answers?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click

from midspan.bench import edit_latency, latency, project_cost, serve_sides, server_overhead
from midspan.bench.bodies import sample_bodies
from midspan.bench.editor import Editor, start_editor
from midspan.bench.estimates import Figures
from midspan.bench.keys_saved import Suggest, savings, type_line
from midspan.bench.llama_server import LlamaServer
from midspan.bench.quality import request_for
from midspan.bench.real_code import sample_real_code
from midspan.bench.replay import replay_typing
from midspan.bench.serve_sweep import (
    BATCHED,
    CLIENTS,
    UNBATCHED,
    Side,
    Starts,
    measure_neighbour,
    sweep,
)
from midspan.bench.timing import BASELINE, MIDSPAN
from midspan.bench.typing_holes import PREFIX_CHARS, choose_holes, shortened
from midspan.cli import engines
from midspan.cli.complete import eagerness_option
from midspan.cli.completers import (
    Command,
    build_completer,
    engine_for_typing,
    load_with_progress,
    options_of,
)
from midspan.cli.measuring import Run, json_option, measuring, track
from midspan.cli.progress import terminal_progress
from midspan.core.completion import Request, Trigger

SCENARIOS = ("idle", "busy", "automatic", "typing", "start")
SERVER_COMMAND = (*engines.MIDSPAN, "lsp")
TIMED_STARTS = 5
MAX_SERVE_KEYS = 7
"""A hole's line has at least this many characters left."""

against_option = click.option("--against", metavar="URL", help="Measure a llama.cpp server too.")
folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default="."
)


def count_option(
    flag: str, default: int | tuple[int, ...], text: str, least: int = 1, most: int = 10**6
) -> Callable[[Command], Command]:
    kind, many = click.IntRange(least, most), isinstance(default, tuple)
    return click.option(flag, type=kind, default=default, multiple=many, metavar="N", help=text)


@contextmanager
def _start_server(run: Run, root: Path | None = None, **features: Any) -> Iterator[Editor]:
    settings = engine_for_typing(run.settings) | features
    with start_editor(SERVER_COMMAND, settings, root=root) as editor:
        yield editor
        run.setup["loaded"] = editor.explain()["model"] or run.setup["loaded"]


class BenchGroup(click.Group):
    """Runs the command with no name, unless the first argument names another."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_claimed = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_claimed else ["", *args])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.commands[""].format_options(ctx, formatter)
        self.format_commands(ctx, formatter)


@click.group("bench", cls=BenchGroup, subcommand_metavar="[FOLDER] | COMMAND")
def command() -> None:
    """Measure speed, by typing FOLDER's code into the language server."""


@click.command(hidden=True)
@folder_argument
@against_option
@click.option(
    "--scenario",
    type=click.Choice(SCENARIOS),
    multiple=True,
    default=SCENARIOS,
    help="Run only this. May be repeated.",
)
@count_option("--holes", 20, "Holes for each scenario.")
@count_option("--keys", 240, "The most keys to type in the typing scenario.")
@eagerness_option
@measuring
def time_requests(
    run: Run, folder: Path, against: str | None, scenario: Sequence[str], holes: int, keys: int
) -> None:
    settings, baseline = run.settings, LlamaServer(against) if against else None
    engine = engine_for_typing(settings)
    if engine["verify"] == "rank":  # Else `auto` could give invoked requests to a second model.
        from midspan.engine.loading.automatic_model import preset_for

        engine["model"] = preset_for(options_of(settings, in_editor=True))
    whole = choose_holes(folder, holes + 1, run.seed)
    short = [shortened(hole) for hole in whole]
    eagerness = settings.eagerness if {"automatic", "typing"} & set(scenario) else 1.0
    run.setup.update(engine, eagerness=eagerness, holes=len(whole) - 1)
    # Set for each language, where it wins over the user's files and the workspace's.
    languages = {hole.language: {"eagerness": eagerness} for hole in whole}
    start = partial(_start_server, run, model=engine["model"], languages=languages)
    figures: Figures = {}
    for name, load in ("idle", nullcontext), ("busy", latency.one_core_busy):
        if name in scenario:
            with start(prefetch=False, max_lines=1) as editor, load():
                figures[name] = latency.measure_latency(editor, baseline, track(short, name))
            sides, ratios = figures[name]["sides"], partial(_ratios, figures[name])
            figures[name][f"p50_ratios_to_{BASELINE}"] = ratios(sides.get(BASELINE, {}))
            if name == "busy" and "idle" in figures:
                figures[name]["p50_ratios_to_idle"] = ratios(figures["idle"]["sides"][MIDSPAN])
    for name in filter(scenario.__contains__, ("automatic", "typing")):
        run.setup["project"] = settings.sends_project
        with start(folder.resolve(), prefetch=True, project=settings.sends_project) as editor:
            latency.load_model(editor, whole[0])
            if settings.sends_project:
                click.echo(f"Waiting for the index of {folder.resolve()}", err=True)
                project_cost.wait_until_indexed(editor)
            if name == "typing":
                figures[name] = replay_typing(editor, track(whole[1:], name), keys)
            else:
                rounds = track(whole, name)
                figures[name] = latency.measure_latency(editor, baseline, rounds, Trigger.AUTOMATIC)
    if "start" in scenario:
        figures["start"] = latency.time_start(start, track(short[: 1 + TIMED_STARTS], "start"))
    run.report(figures)


command.commands[""] = time_requests


def _ratios(scenario: Figures, theirs: Figures) -> dict[str, float]:
    ours = scenario["sides"][MIDSPAN]
    return {name: ours[name]["p50_ms"] / theirs[name]["p50_ms"] for name in ours if name in theirs}


@command.command("keys")
@folder_argument
@against_option
@count_option("--lines", 70, "Lines to type.")
@eagerness_option
@measuring
def count_keys(run: Run, folder: Path, against: str | None, lines: int) -> None:
    """Count the keys that suggestions save in lines of FOLDER."""
    server, eagerness = LlamaServer(against) if against else None, run.settings.eagerness
    tasks = list(islice(sample_real_code(folder, run.seed), lines))
    with terminal_progress() as progress:
        engine = build_completer(run.settings, progress)

    def window_of(request: Request) -> str:
        """Its start stays put while a line is typed, so that the server's cache serves."""
        return request.prefix[max(0, request.prefix.rfind("\n") - PREFIX_CHARS) :]

    sides: dict[str, Suggest] = {MIDSPAN: lambda request: engine.complete(request).text}
    if server:
        sides[BASELINE] = lambda request: server.continue_line(window_of(request), True).text
    figures = {
        name: savings([type_line(suggest, task, eagerness) for task in track(tasks, name)])
        for name, suggest in sides.items()
    }
    run.setup["loaded"] = engine.description
    run.report(figures)


@command.command("drafts")
@folder_argument
@count_option("--lines", 35, "Lines to finish, or bodies.")
@click.option("--bodies", is_flag=True, help="Write whole function bodies.")
@measuring
def time_drafts(run: Run, folder: Path, lines: int, bodies: bool) -> None:
    """Finish lines of FOLDER with no drafts, with lookups, and with masks too."""
    from midspan.bench.drafts import measure

    sample = sample_bodies if bodies else sample_real_code
    requests = list(map(request_for, islice(sample(folder, run.seed), lines)))
    if not bodies:
        requests = [replace(request, max_lines=1) for request in requests]
    greedy = {"verify": "exact", "temperature": 0.0, "cache": True}
    engine = load_with_progress(run.settings.model_copy(update=greedy))
    run.setup.update(
        greedy, loaded=engine.description, eagerness=1.0, lines=len(requests), bodies=bodies
    )
    run.report({"drafts": [saving._asdict() for saving in measure(engine.pipeline, requests)]})


@command.command("serve")
@folder_argument
@against_option
@count_option("--clients", CLIENTS, "How many type at once. May be repeated.", most=64)
@count_option("--keys", 2, "Keys to type in each file.", most=MAX_SERVE_KEYS)
@measuring
def time_serve(run: Run, folder: Path, against: str | None, clients: list[int], keys: int) -> None:
    """Time `midspan serve` as clients type, with batching on and off."""
    from midspan.serve.client import Address, RemoteEngine

    chosen = [shortened(hole) for hole in choose_holes(folder, max(2, *clients), run.seed)]
    holes = list(islice(cycle(chosen), max(clients)))
    serve = [*engines.MIDSPAN, "serve", *engines.engine_flags(run.settings)]

    @contextmanager
    def start(batches: bool) -> Iterator[Side]:
        flags = [*serve, "--batching" if batches else "--no-batching"]
        with serve_sides.midspan_side(flags, lambda url: RemoteEngine(Address(url)), holes) as side:
            if run.settings.model == "auto" and not run.setup["loaded"]:
                serve.append(f"--model={side.model}")  # A later server finds less of the card free.
            run.setup["loaded"] = side.model
            yield side

    starts: Starts = {BATCHED: partial(start, True), UNBATCHED: partial(start, False)}
    if against:
        baseline = serve_sides.llama_side(against, holes)
        starts[BASELINE] = lambda: nullcontext(baseline)
    cells, neighbour = sweep(starts, track(sorted(set(clients)), "serve"), keys), None
    if len(holes) > 1:
        with start(True) as calm, start(True) as crowded:
            neighbour = measure_neighbour(calm.typists, crowded.typists)
    run.setup.update(eagerness=1.0, holes=len(holes), keys=keys)
    run.report({"cells": cells, "neighbour": neighbour})


@command.command("project")
@folder_argument
@count_option("--holes", 15, "Holes to type into.")
@click.option("--indexing", is_flag=True, help="Time the keys while the index is being built.")
@count_option("--files", (), "Instead, index so many files, made from FOLDER's. May be repeated.")
@measuring
def time_project(run: Run, folder: Path, holes: int, indexing: bool, files: Sequence[int]) -> None:
    """Time keys in FOLDER with and without its index."""
    folder = folder.resolve()
    sample = list(islice(sample_real_code(folder, run.seed), holes + 1))
    start = partial(_start_server, run, max_lines=1)
    indexes = [project_cost.time_indexing(start, folder, count, sample[0]) for count in files]
    keys = {} if files else project_cost.time_keys(start, folder, sample, indexing)
    run.report({"keys": keys, "indexes": indexes})


@command.command("edits")
@count_option("--trials", 20, "Places to edit in each file.", most=20)
@measuring
def time_edits(run: Run, trials: int) -> None:
    """Time next edits beside completions, in Python's own library."""
    run.setup["eagerness"] = Request.eagerness
    start = partial(_start_server, run, prefetch=False, eagerness=Request.eagerness)
    with start(next_edits=True) as on, start(next_edits=False) as off:
        figures = {
            f"{size:,} lines": edit_latency.measure(on, off, size, trials, run.seed)
            for size in edit_latency.FILE_LINES
        }
    run.report(figures)


@command.command("server")
@count_option("--keys", 500, "Timed keys for each case.", least=2)
@count_option("--soak", 20_000, "Keys for the memory check.", least=0)
@json_option
def time_server(keys: int, soak: int, as_json: bool) -> None:
    """Time the language server without a model, and watch its memory."""
    click.echo(f"Typing {keys:,} keys for each case, then {soak:,} more...", err=True)
    Run(as_json, setup={"loaded": "no model"}).report(server_overhead.measure(keys, soak))


@command.command("cpu")
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M")
@count_option("--threads", 2, "For each pass.")
@count_option("--cached", 384, "Tokens in the KV cache.", least=0)
@count_option("--rank", 32, "Of the drafting adapter.")
@count_option("--repeats", 9, "Of each case.")
@json_option
def time_cpu(as_json: bool, **options: Any) -> None:
    """Time the CPU's native pass, from one row to a whole prompt."""
    from midspan.bench.cpu_pass import measure

    Run(as_json, setup=options).report(measure(**options))


@command.command("gpu", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def time_gpu(arguments: tuple[str, ...]) -> None:
    """Check and time kernels, graphs and completions on a CUDA card."""
    from midspan.bench.gpu import main  # It parses its own flags, to run on a bare host too.

    raise click.exceptions.Exit(main(arguments))
