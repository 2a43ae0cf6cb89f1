"""`midspan corpus`: rebuild the code that the drafting adapters learn from."""

from collections.abc import Sequence
from pathlib import Path

import click

from midspan.bench.tasks import read_tasks
from midspan.cli.flags import POSITIVE, warn
from midspan.cli.progress import terminal_progress
from midspan.engine.training.corpus_builder import MANIFEST, CorpusBuilder, read_manifest
from midspan.engine.training.corpus_selection import BenchmarkLines

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("corpus")
@click.argument("output", type=FOLDER)
@click.option(
    "--mirrors",
    type=FOLDER,
    help="Git directories named OWNER+NAME. What it lacks is fetched from GitHub."
    "  [default: OUTPUT/.mirrors]",
)
@click.option(
    "--benchmarks",
    type=EXISTING_FILE,
    multiple=True,
    help="Leave out what shares lines with this task file. May be repeated.",
)
@click.option("--megabytes", type=POSITIVE, default=90, help="How much text to train on.")
@click.option("--manifest", type=EXISTING_FILE, help="Your own list of repositories.")
def command(
    output: Path,
    mirrors: Path | None,
    benchmarks: Sequence[Path],
    megabytes: float,
    manifest: Path | None,
) -> None:
    """Build the training corpus and its held-out code in OUTPUT."""
    repositories = read_manifest(manifest or MANIFEST)
    benchmark_lines = BenchmarkLines(
        task.prompt + task.canonical_solution + task.suffix
        for path in benchmarks
        for task in read_tasks(path)
    )
    if not benchmarks:
        warn("without --benchmarks, the corpus may hold their answers.")
    with terminal_progress() as progress:
        builder = CorpusBuilder(output, mirrors or output / ".mirrors", benchmark_lines, progress)
        selection = builder.build(repositories, megabytes)
    files = selection.files
    click.echo(
        f"Files: {len(files):,}, {sum(len(file.text) for file in files) / 1e6:.1f} MB\n"
        f"Repositories trained on: {len({file.repo for file in files}):,}\n"
        f"Files that shared lines with a benchmark: {selection.contaminated_files:,}\n"
        f"Wrote {output}"
    )
