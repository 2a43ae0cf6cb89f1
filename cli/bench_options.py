"""What the subcommands of `midspan bench` share."""

import os
import platform
from collections.abc import Callable
from pathlib import Path

import click

from midspan.cli.completers import Command

folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default="."
)
seed_option = click.option("--seed", default=0, show_default=True, help="Picks the holes.")


def count_option(
    flag: str, default: int | tuple[int, ...], text: str, most: int | None = 10**4
) -> Callable[[Command], Command]:
    kind, many = click.IntRange(1, most), isinstance(default, tuple)
    return click.option(
        flag, type=kind, default=default, multiple=many, show_default=True, metavar="N", help=text
    )


def describe_machine() -> str:
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
