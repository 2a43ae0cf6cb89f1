"""`midspan doctor`: what midspan runs on here, and what to do about each problem."""

import platform
import shutil
import time
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

import click

from midspan.cli.completers import connect, options_of
from midspan.cli.flags import engine_options
from midspan.cli.progress import terminal_progress
from midspan.core.completion import Request
from midspan.core.errors import MidspanError
from midspan.core.projects import user_config_path
from midspan.core.schema import Settings
from midspan.core.settings import load_settings
from midspan.engine.loading.automatic_model import load_engine
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.self_check import EASY_HOLES, fill_easy_holes
from midspan.engine.runner.backend_config import Hardware
from midspan.engine.training.preparation import advice, setbacks
from midspan.kernels.cpu.compiler import Processor

OLD_DRIVER = "torch cannot use the NVIDIA card: update its driver, and check CUDA_VISIBLE_DEVICES"
NO_CUDA = "there is an NVIDIA driver, but torch has no CUDA: install a CUDA build from pytorch.org"
EASY_HOLE = Request("import os\nimport numpy as ", "\n\nzeros = np.zeros(3)\n", "python")


@click.command("doctor")
@click.option("--engine", help="Check this engine, in place of the one that is set.")
@engine_options
def command(**flags: object) -> None:
    """Check the engine and the model. Exits with 1 if anything could be better."""
    settings, problems = load_settings(flags=flags)
    config = user_config_path()
    show("midspan", f"{version('midspan')}, Python {platform.python_version()}")
    show("Settings", f"{config}" if config.exists() else f"defaults ({config} does not exist)")
    if not settings.enabled:
        problems.append("suggestions are switched off: set `enabled = true`")
    try:
        # With a server as the engine, editors load no model here. `--model` still asks for one.
        if not settings.engine_host or flags["model"]:
            check_this_machine(settings, problems)
        if settings.engine != "in-process" and settings.arena == "off":
            check_engine(settings, problems)
    except MidspanError as error:
        problems.append(str(error))
    for problem in problems:
        show("Problem", problem)
    if problems:
        raise click.exceptions.Exit(1)
    click.echo("No problems found.")


def check_engine(settings: Settings, problems: list[str]) -> None:
    """Connects as an editor would, and sends a made-up hole."""
    show("Engine", settings.engine)
    with terminal_progress() as progress, closing(connect(settings, progress)) as engine:
        began = time.monotonic()
        completion = engine.complete(EASY_HOLE)
        elapsed_ms = 1000 * (time.monotonic() - began)
    show("Serves", engine.description)
    show("Answer", f"{completion.text!r} after `import numpy as`, in {elapsed_ms:.0f} ms")
    if not completion.text:
        problems.append(f"the engine left an easy hole empty: {completion.reason}")
    if completion.notice:
        problems.append(completion.notice)


def check_this_machine(settings: Settings, problems: list[str]) -> None:
    torch = import_module("torch") if find_spec("torch") else None
    cpu = f"{platform.system()} {platform.machine()}, {Processor.host().targets[0].name}"
    show("Machine", f"{cpu}, torch {torch.__version__ if torch else 'is not installed'}")
    hardware = Hardware.probe("cpu" if settings.device == "cpu" else "auto")
    card = hardware.card
    show("GPU", f"{card.name}, {card.free_bytes / 2**30:.1f} GiB free" if card else "no CUDA card")
    if settings.device != "cpu":
        has_driver = shutil.which("nvidia-smi") is not None
        problems += unused_card(hardware, has_driver, bool(torch and torch.version.cuda))

    with terminal_progress() as progress:
        options = options_of(settings, serves=None)
        engine = load_engine(options, progress)
        model = engine.description if options.model == "auto" else options.model
        loader = Loader(replace(options, model=model))
        trial = fill_easy_holes(engine.pipeline)
        if larger := engine.larger_model:
            larger.prepare(EASY_HOLE)
            problems += filter(None, [larger.problem])
    show("Model", f"{loader.preset.name}: {loader.checkpoint.name}, in {loader.checkpoint.folder}")
    show("If you ask", larger.name if larger and larger.pipeline else "the same model")
    if options.model == "auto":
        for note in filter(None, [*setbacks(options).values(), advice(options)]):
            show("Note", note)
    own = [loader.preset.adapter, loader.preset.filling_adapter]
    adapters = own if options.adapter == "auto" else [options.adapter]
    show("Adapter", ", ".join(filter(None, adapters)) or "none")
    show("Runs on", str(engine.config))
    if engine.config.device == "cpu":
        show("Threads", f"{loader.governor.count()} now")
    quickest = f"the quickest in {trial.seconds * 1000:.0f} ms"
    show("Self-check", f"filled {trial.filled} of {len(EASY_HOLES)} easy holes, {quickest}")
    problems += engine.problems


def unused_card(hardware: Hardware, has_driver: bool, torch_has_cuda: bool) -> list[str]:
    is_unused = has_driver and not hardware.card
    return [OLD_DRIVER if torch_has_cuda else NO_CUDA] if is_unused else []


def show(label: str, text: str) -> None:
    click.echo(f"{label:<11} {text}")
