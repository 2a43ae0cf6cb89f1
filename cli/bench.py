"""`midspan bench` and its subcommands: how fast are the answers?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click

from midspan.bench import drafts, edit_latency, project_cost, scenarios, server_overhead
from midspan.bench.editor import Editor, start_editor
from midspan.bench.keys_saved import savings, type_line
from midspan.bench.llama_server import LlamaServer
from midspan.bench.passes import passes_by_rows, time_passes
from midspan.bench.real_code import sample_bodies, sample_real_code
from midspan.bench.serve_sides import Servers
from midspan.bench.serve_sweep import CLIENTS
from midspan.bench.timing import BASELINE, MIDSPAN
from midspan.cli import completers
from midspan.cli.flags import Command, eagerness_option, engine_flags, engine_settings, json_option
from midspan.cli.measuring import Run, measuring, print_report, track
from midspan.cli.progress import terminal_progress
from midspan.core.completion import DEFAULT_MAX_LINES, Completer, Request, Trigger
from midspan.core.estimates import Figures
from midspan.engine.loading.automatic_model import preset_for
from midspan.kernels.cpu.compiler import Processor
from midspan.serve.client import Address, RemoteEngine

SCENARIOS = ("idle", "busy", "automatic", "typing", "start")
SERVER_COMMAND = (*completers.MIDSPAN, "lsp")
TIMED_STARTS = 5
MAX_SERVE_KEYS = 7
"""A hole's line has at least this many characters left."""

against_option = click.option(
    "--against", "baseline", type=LlamaServer, metavar="URL", help="Measure a llama.cpp server too."
)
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
    if run.settings.verify == "auto":  # Invoked requests then get typing's decoder and model.
        run.override(verify="off")
    settings = engine_settings(run.settings) | features
    with start_editor(SERVER_COMMAND, settings, root=root) as editor:
        yield editor
        run.loaded = editor.explain()["model"] or run.loaded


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
    run: Run, folder: Path, baseline: LlamaServer | None, scenario: list[str], holes: int, keys: int
) -> None:
    settings, whole = run.settings, scenarios.choose_holes(folder, holes + 1, run.seed)
    short = list(map(scenarios.shortened, whole))
    if settings.verify == "rank":  # Else `auto` could give invoked requests to a second model.
        run.override(model=preset_for(completers.options_of(settings)))
    if {"automatic", "typing"}.isdisjoint(scenario):
        run.override(eagerness=1.0)
    run.facts["holes"] = len(whole) - 1
    # Set for each language, where it wins over the user's files and the workspace's.
    languages = {hole.language: {"eagerness": run.settings.eagerness} for hole in whole}
    start = partial(_start_server, run, languages=languages)

    def measure(name: str) -> Figures:
        if name == "start":
            return scenarios.time_start(start, track(short[: 1 + TIMED_STARTS], name))
        if name in ("idle", "busy"):
            load = scenarios.one_core_busy() if name == "busy" else nullcontext()
            with start(prefetch=False, max_lines=1) as editor, load:
                return scenarios.measure_latency(editor, baseline, track(short, name))
        run.facts["project"] = settings.sends_project
        with start(folder.resolve(), prefetch=True, project=settings.sends_project) as editor:
            editor.load_model(whole[0])
            if settings.sends_project:
                click.echo(f"Waiting for the index of {folder.resolve()}", err=True)
                project_cost.wait_until_indexed(editor)
            if name == "typing":
                return scenarios.replay_typing(editor, track(whole[1:], name), keys)
            return scenarios.measure_latency(
                editor, baseline, track(whole, name), Trigger.AUTOMATIC
            )

    figures = {name: measure(name) for name in SCENARIOS if name in scenario}
    if {"idle", "busy"} <= figures.keys():
        idle, busy = (figures[name]["sides"][MIDSPAN] for name in ("idle", "busy"))
        ratios = {
            name: busy[name]["p50_ms"] / idle[name]["p50_ms"] for name in busy if name in idle
        }
        figures["busy"]["p50_ratios_to_idle"] = ratios
    run.report(figures)


command.commands[""] = time_requests


@command.command("keys")
@folder_argument
@against_option
@count_option("--lines", 70, "Lines to type.")
@eagerness_option
@measuring
def count_keys(run: Run, folder: Path, baseline: LlamaServer | None, lines: int) -> None:
    """Count the keys that suggestions save in lines of FOLDER."""
    tasks = list(islice(sample_real_code(folder, run.seed), lines))
    with terminal_progress() as progress:
        engine = completers.build_local(run.settings, progress)
    run.loaded, eagerness = engine.description, run.settings.eagerness
    sides: dict[str, Completer | None] = {MIDSPAN: engine, BASELINE: baseline}
    figures = {
        name: savings([type_line(side, task, eagerness) for task in track(tasks, name)])
        for name, side in sides.items()
        if side
    }
    run.report(figures)


@command.command("drafts")
@folder_argument
@count_option("--lines", 35, "Lines to finish, or bodies.")
@click.option("--bodies", is_flag=True, help="Write whole function bodies.")
@measuring
def time_drafts(run: Run, folder: Path, lines: int, bodies: bool) -> None:
    """Finish lines of FOLDER with each source of drafts."""
    sample, max_lines = (sample_bodies, DEFAULT_MAX_LINES) if bodies else (sample_real_code, 1)
    requests = [one.request(max_lines=max_lines) for one in islice(sample(folder, run.seed), lines)]
    run.override(verify="exact", temperature=0.0, cache=True, eagerness=1.0)
    run.facts.update(lines=len(requests), bodies=bodies)
    run.report({"drafts": drafts.measure(run.load().pipeline, track(requests, "drafts"))})


@command.command("cpu")
@count_option("--repeats", 9, "Of each case.")
@measuring
def time_cpu(run: Run, repeats: int) -> None:
    """Time the CPU's native pass, from one row to a whole prompt."""
    run.override(device="cpu", temperature=0.0, cache=True)
    runner = drafts.block_decoder_of((engine := run.load()).pipeline).runner
    run.facts.update(runs_on=str(engine.config), kernel=Processor.host().targets[0].name)
    run.report({"passes": time_passes(runner, passes_by_rows(runner.backend.max_masks), repeats)})


@command.command("serve")
@folder_argument
@against_option
@count_option("--clients", CLIENTS, "How many type at once. May be repeated.", most=64)
@count_option("--keys", 2, "Keys to type in each file.", most=MAX_SERVE_KEYS)
@measuring
def time_serve(
    run: Run, folder: Path, baseline: LlamaServer | None, clients: list[int], keys: int
) -> None:
    """Time `midspan serve` as clients type, with batching on and off."""
    chosen = map(scenarios.shortened, scenarios.choose_holes(folder, max(2, *clients), run.seed))
    holes = list(islice(cycle(chosen), max(clients)))
    serve = [*completers.MIDSPAN, "serve", *engine_flags(run.settings)]
    servers = Servers(serve, lambda url: RemoteEngine(Address(url)), holes)
    figures = servers.measure(baseline, track(sorted(set(clients)), "serve"), keys)
    run.facts.update(loaded=servers.model, eagerness=1.0, holes=len(holes), keys=keys)
    run.report(figures)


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
    run.override(eagerness=Request.eagerness)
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
    print_report({"loaded": "no model"}, server_overhead.measure(keys, soak), as_json)


@command.command("gpu", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def time_gpu(arguments: tuple[str, ...]) -> None:
    """Check and time kernels, graphs and completions on a CUDA card."""
    from midspan.bench.gpu import main  # It parses its own flags, to run on a bare host too.

    raise click.exceptions.Exit(main(arguments))
