"""What the project's index adds: the same holes, asked without it and with it."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from midspan.bench.quality import by_language, judge
from midspan.bench.real_code import cut, not_empty, read_text, round_robin, sample_lines
from midspan.bench.tasks import Task
from midspan.core.completion import Completer, Hints, Trigger
from midspan.core.estimates import Figures, paired_gain, shares
from midspan.core.languages import language_of
from midspan.core.project.at_once import index_now, with_hints
from midspan.core.project.definitions import definitions
from midspan.core.project.indexer import Limits
from midspan.core.project.search import Search
from midspan.core.schema import Settings
from midspan.core.sources import find_sources
from midspan.engine.text.lexing import bare

TYPED_CHARS = 3
LONG_NAME = re.compile(r"\b[^\W\d]\w{9,}")

NAME, LINE = "name", "line"
OFF, NO_NAMES, NO_LINES, ON = "off", "no names", "no lines", "on"
NO_CONTEXT, IDLE = "no context", "rested"
COMPARISONS = {
    "names": (NO_NAMES, ON),
    "lines": (NO_LINES, ON),
    "window": (ON, NO_CONTEXT),
    "context": (NO_CONTEXT, IDLE),
    "project": (OFF, ON),
    "project at rest": (OFF, IDLE),
}
"""Each thing that the index adds, with the arm that lacks it and the arm that has it."""


class Hole(NamedTuple):
    kind: str
    root: Path
    search: Search
    task: Task


def arms_for(has_context: bool, has_each_use: bool) -> list[str]:
    left_out = [] if has_each_use else [NO_NAMES, NO_LINES, NO_CONTEXT]
    left_out += [] if has_context else [NO_CONTEXT, IDLE]
    return [arm for arm in (OFF, NO_NAMES, NO_LINES, ON, NO_CONTEXT, IDLE) if arm not in left_out]


def sample_holes(roots: Sequence[Path], settings: Settings, seed: int) -> Iterator[Hole]:
    """Projects take turns, and so do names and lines. Each is asked in its main language."""
    streams = []
    for root in roots:
        paths = find_sources([root])
        for language, _ in Counter(map(language_of, paths)).most_common(1):
            own = [path for path in paths if language_of(path) == language]
            search = index_now(root, settings, Limits())
            for kind, sample in ((NAME, sample_names), (LINE, sample_lines)):
                tasks = sample(root, own, language, random.Random(f"{seed} {root.name}"))
                streams.append(map(partial(Hole, kind, root, search), tasks))
    return not_empty(round_robin(streams), "there is too little source code to cut holes from")


def sample_names(
    root: Path, paths: Sequence[Path], language: str, rng: random.Random
) -> Iterator[Task]:
    """Each use in code of a long name that another file defines, and that its own file has once."""
    definers: Counter[str] = Counter()
    uses = []
    for path in paths:
        text = read_text(path)
        defined = {one.name for one in definitions(text, language)}
        definers.update(defined)
        counts = Counter(LONG_NAME.findall(text))
        uses += [
            (path, use.start(), use[0], use[0] in defined)
            for use in LONG_NAME.finditer(bare(text, language))
            if counts[use[0]] == 1
        ]
    rng.shuffle(uses)
    for path, start, name, is_own in uses:
        if definers[name] > is_own:
            task = cut(path.relative_to(root), read_text(path), start + TYPED_CHARS)
            yield replace(task, task_id=f"{task.task_id}:{name}")


def run_trial(
    completer: Completer, hole: Hole, arms: Sequence[str], trigger: Trigger, eagerness: float
) -> Figures:
    """A search ignores the index's copy of the cursor's file, so it cannot find the answer."""
    task, request = hole.task, hole.task.request(trigger, eagerness, max_lines=1)
    request = with_hints(hole.search, hole.root / task.path, request, IDLE in arms)
    idle = request.hints or Hints()
    typing = replace(idle, context=None)
    hints = {
        OFF: None,
        NO_NAMES: replace(typing, names=(), resolutions={}),
        NO_LINES: replace(typing, passages=()),
        ON: typing,
        NO_CONTEXT: replace(idle, context=()),
        IDLE: idle,
    }
    requests = {arm: replace(request, hints=hints[arm]) for arm in arms}
    outcomes = {arm: judge(task, completer.complete(requests[arm])) for arm in arms}
    return {
        "kind": hole.kind,
        "task_id": f"{hole.root.name}/{task.task_id}",
        "language": task.language,
        "expected": task.canonical_solution,
        "answers": {arm: one.answer for arm, one in outcomes.items()},
        "is_right": {
            arm: _finishes_name(task, one.answer) if hole.kind == NAME else one.exact
            for arm, one in outcomes.items()
        },
    }


def gains(trials: Sequence[Figures]) -> Figures:
    """By kind of hole, and then by language or `all`."""
    return {
        kind: by_language([(one["language"], one) for one in trials if one["kind"] == kind], _gain)
        for kind in dict.fromkeys(trial["kind"] for trial in trials)
    }


def _gain(trials: Sequence[Figures]) -> Figures:
    arms = {arm: [trial["is_right"][arm] for trial in trials] for arm in trials[0]["is_right"]}
    return {
        "holes": len(trials),
        "right": shares([trial["is_right"] for trial in trials]),
        "gains": {
            name: paired_gain(arms[without], arms[with_it])
            for name, (without, with_it) in COMPARISONS.items()
            if without in arms and with_it in arms
        },
    }


def _finishes_name(task: Task, answer: str) -> bool:
    rest, expected = (re.split(r"\W", text)[0] for text in (answer, task.canonical_solution))
    return rest == expected
