"""`midspan bench project`: what does the project's index cost?"""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import click

from midspan.bench.project_cost import KeyCost, time_indexing, time_keys
from midspan.bench.real_code import sample_real_code
from midspan.cli import engines
from midspan.cli.bench_options import folder_argument, seed_option
from midspan.cli.completers import engine_for_typing, engine_options, settings_from_flags
from midspan.cli.printing import grid, json_option, print_report, setup_of


@click.command("project")
@folder_argument
@click.option("--holes", type=click.IntRange(1, 1000), default=15, show_default=True)
@click.option("--indexing", is_flag=True, help="Time the keys while the index is being built.")
@click.option(
    "--files",
    "sizes",
    type=click.IntRange(1, 10**6),
    multiple=True,
    help="Instead, index a project of so many files, made from FOLDER's. May be repeated.",
)
@seed_option
@json_option
@engine_options
def command(
    folder: Path,
    holes: int,
    indexing: bool,
    sizes: Sequence[int],
    seed: int,
    as_json: bool,
    **flags: object,
) -> None:
    """Time keys in FOLDER with and without its index."""
    chosen = settings_from_flags(flags)
    settings = engine_for_typing(chosen) | {"max_lines": 1}
    folder, server = folder.resolve(), (*engines.MIDSPAN, "lsp")
    sample = list(islice(sample_real_code(folder, seed), holes + 1))
    runs = [time_indexing(server, settings, folder, files, sample[0]) for files in sizes]
    indexes = [cost for _, cost in runs]
    keys: dict[str, KeyCost]
    loaded, keys = (
        (runs[0][0], {}) if runs else time_keys(server, settings, folder, sample, indexing)
    )
    rows = {f"{one.files:,} files": asdict(one) for one in indexes}
    rows |= {situation: asdict(one) for situation, one in keys.items()}
    names = [name for name in next(iter(rows.values())) if name != "files"]
    setup = setup_of(chosen, loaded, chosen.eagerness, seed=seed)
    print_report(as_json, setup, {"keys": keys, "indexes": indexes}, [grid("", rows, names)])
