"""Typing real lines key by key, and accepting each suggestion that is right: what is saved?"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from midspan.bench.tasks import Task
from midspan.core.completion import Completer, Trigger
from midspan.core.estimates import Figures, mean_score


class TypedLine(NamedTuple):
    chars: int
    keys: int
    """Accepting a suggestion counts as one key."""
    accepts: int
    wrong: int
    """Suggestions that were shown and were not right. One that stays on screen counts once."""


def type_line(completer: Completer, task: Task, eagerness: float) -> TypedLine:
    """Types the line that holds the task's cursor, from its indentation to its end."""
    begun = task.prompt.rpartition("\n")[2].lstrip()
    code = begun + task.canonical_solution
    line = replace(task, prompt=task.prompt.removesuffix(begun), canonical_solution=code)
    typed, keys, accepts, wrong, shown = 0, 0, 0, 0, ""
    while rest := code[typed:]:
        if not shown:
            request = line.after(typed).request(Trigger.AUTOMATIC, eagerness, max_lines=1)
            shown = completer.complete(request).text.partition("\n")[0].rstrip()
            wrong += not rest.startswith(shown)
        is_right = bool(shown) and rest.startswith(shown)
        step = len(shown) if is_right else 1
        # A suggestion stays for as long as the keys agree with it.
        shown = shown[step:] if shown[:1] == rest[0] else ""
        typed, keys, accepts = typed + step, keys + 1, accepts + is_right
    return TypedLine(len(code), keys, accepts, wrong)


def savings(lines: Sequence[TypedLine]) -> Figures:
    accepts = sum(line.accepts for line in lines)
    accepted_chars = sum(line.chars - line.keys + line.accepts for line in lines)
    return {
        "lines": len(lines),
        "keys_saved": mean_score([1 - line.keys / line.chars for line in lines]),
        "accepts_per_line": accepts / len(lines),
        "chars_per_accept": accepted_chars / max(accepts, 1),
        "wrong_per_line": fmean(line.wrong for line in lines),
    }
