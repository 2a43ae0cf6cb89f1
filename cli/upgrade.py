"""The process that gets a better model ready for an editor. `lsp/upgrades.py` speaks with it."""

import json
import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from midspan.cli.completers import options_of
from midspan.core.auditions import changed_record, read_record
from midspan.core.completion import DownloadMessage
from midspan.core.privacy import Privacy
from midspan.core.project.background import lower_priority
from midspan.core.project.indexer import is_project
from midspan.core.schema import Settings
from midspan.core.settings import load_settings
from midspan.engine.loading.automatic_model import choose, is_here
from midspan.engine.loading.machine_profile import timed_machine
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import find_preset
from midspan.engine.training.preparation import Preparation, advice, durations, pending, setbacks
from midspan.lsp.stdio import claim_standard_streams
from midspan.lsp.upgrades import send

ASK_AGAIN_S = 24 * 3600
"""If the question was dismissed, or its editor closed. Until then, no other window asks."""
REPORT_EVERY_S = 0.5


def main() -> None:
    lower_priority()
    from_server, to_server = claim_standard_streams()
    orders = json.loads(from_server.readline())
    # The record's `agreed_mb` says what may be downloaded.
    options = options_of(Settings(**orders["settings"]), agrees_to=lambda question: True)
    roots = [Path(root) for root in orders["roots"]]
    privacy = Privacy(roots)
    privacy.take_editor_settings(orders["editor_settings"])
    privacy.called_secret = frozenset(map(Path, orders["called_secret"]))
    reported, reported_at_s = "", 0.0

    def progress(message: str, fraction: float | None) -> None:
        nonlocal reported, reported_at_s
        if message != reported or time.monotonic() > reported_at_s + REPORT_EVERY_S:
            try:
                send(to_server, {"message": message, "fraction": fraction})
                reported, reported_at_s = message, time.monotonic()
            except OSError:  # The editor has gone. A file that was cut off would start again.
                if not isinstance(message, DownloadMessage):
                    sys.exit()

    def prepare() -> None:
        agreed_mb = read_record().agreed_mb or 0
        if pending(options, agreed_mb):
            folders, languages_off = readable(roots, orders["editor_settings"])
            preparation = Preparation(options, folders, progress, privacy, languages_off)
            with preparation.alone():
                preparation.prepare_best(agreed_mb)

    before = setbacks(options)
    prepare()
    if offer := due_offer(options):
        question, answers = offer
        send(to_server, {"question": question, "answers": list(answers)})
        answer = json.loads(from_server.readline())  # With no editor left, this ends the process.
        if answer in answers:  # A dismissed question has none.
            with changed_record() as record:
                record.agreed_mb = answers[answer]
            prepare()
    now = setbacks(options)
    note = "; ".join(now.values()) or advice(options)
    send(to_server, {"note": note, "is_news": bool(now.keys() - before.keys())})


def due_offer(options: Options) -> tuple[str, dict[str, int]] | None:
    """The question to ask now, if any, and the largest download that each answer agrees to."""
    record, machine = read_record(), timed_machine(options)
    wanted = [find_preset(one) for one in pending(options, math.inf) if not is_here(one)]
    is_due = record.agreed_mb is None and time.time() > record.asked_at_s + ASK_AGAIN_S
    if not (wanted and machine and is_due):
        return None
    with changed_record() as record:
        record.asked_at_s = time.time()
    first, sizes = wanted[0], [one.download_mb for one in wanted]
    is_for_typing = choose(options, [first.name]).typing == first.name
    when = "as you type" if is_for_typing else "when you ask"
    question = (
        f"{first.name} ({first.checkpoint}, {first.licence}) should answer better here, "
        f"{when}. Get it, or failing that the next best? It takes about "
        f"{durations(first, machine)}, in the background."
    )
    answers = {f"Download {sizes[0] / 1000:.1f} GB": sizes[0]}
    for larger in wanted[1:]:
        both = f"With {larger.name} for when you ask: {sum(sizes) / 1000:.1f} GB"
        answers[both] = max(sizes)
    return question, answers | {"No": 0}


def readable(roots: list[Path], editor_settings: Mapping[str, Any]) -> tuple[list[Path], set[str]]:
    """returns: the folders that the index would read, and the languages that are off in them"""
    folders, languages_off = [], set()
    for root in filter(Path.is_dir, filter(is_project, roots)):
        settings, _ = load_settings(root, editor_settings)
        if settings.enabled and settings.project:
            folders.append(root)
            overrides = settings.languages.items()
            languages_off |= {name for name, one in overrides if one.enabled is False}
    return folders, languages_off


if __name__ == "__main__":
    main()
