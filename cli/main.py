"""The `midspan` command. Each subcommand is the `command` of the module with its name."""

import importlib
import sys

import click

from midspan.cli.flags import warn
from midspan.core.errors import MidspanError

SUBCOMMANDS = (
    "complete",
    "demo",
    "lsp",
    "serve",
    "models",
    "eval",
    "bench",
    "train",
    "corpus",
    "arena",
    "stats",
    "doctor",
)
HELP = {"help_option_names": ["-h", "--help"], "show_default": True}


class LazyGroup(click.Group):
    """Imports only the subcommand that runs, so that `lsp` starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        command: click.Command = importlib.import_module(f"midspan.cli.{cmd_name}").command
        return command


@click.group(cls=LazyGroup, context_settings=HELP)
@click.version_option(package_name="midspan", message="midspan %(version)s")
def midspan() -> None:
    """Local code completion and next edits, for VS Code, Neovim and other editors.

    A language server runs a small code model on your machine, and finishes the line at the cursor.
    Start with `midspan demo`, or with `midspan doctor` if something seems wrong.
    """


def main() -> None:
    """Run the command line. An error that the user can fix is reported in one line."""
    try:
        sys.exit(midspan.main(prog_name="midspan", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path.strip() if error.ctx else "midspan"
        fail(
            f"{error.format_message().removesuffix('.')} (see `{command} --help`)", error.exit_code
        )
    except click.ClickException as error:
        fail(error.format_message(), error.exit_code)
    except (MidspanError, OSError) as error:
        fail(str(error), 1)
    except ModuleNotFoundError as error:
        fail(f"this needs {error.name}, which is not installed", 1)
    except click.Abort:
        sys.exit(130)


def fail(message: str, exit_code: int) -> None:
    warn(message)
    sys.exit(exit_code)
