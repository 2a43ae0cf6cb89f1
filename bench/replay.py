"""Typing real code at a steady pace, without waiting: how often is a suggestion there in time?"""

import time
from collections.abc import Iterable, Iterator

from midspan.bench.editor import Editor, suggestion_in
from midspan.bench.estimates import Figures, proportion
from midspan.bench.tasks import Task
from midspan.bench.typing_holes import keys_of
from midspan.core.completion import Trigger

KEYS_PER_S = 8
INSTANT_MS = 25
PAUSE_S = 1.0
"""Between moving to a hole and its first key."""


def replay_typing(editor: Editor, holes: Iterable[Task], max_keys: int) -> Figures:
    """Types the holes until `max_keys` are spent. The model must be loaded."""
    editor.wait_until_idle()
    keys: list[dict[str, bool]] = []
    started_s, cpu_before_s = time.perf_counter(), editor.server_cpu_s()
    for hole in holes:
        if keys_left := max_keys - len(keys):
            keys += _type_hole(editor, hole, keys_left)
    editor.check_health()
    wall_s, cpu_s = time.perf_counter() - started_s, editor.server_cpu_s() - cpu_before_s
    shares = {name: proportion([key[name] for key in keys]) for name in keys[0]}
    return {"keys": len(keys), **shares, "wall_s": wall_s, "cpu_s": cpu_s}


def _type_hole(editor: Editor, hole: Task, max_keys: int) -> Iterator[dict[str, bool]]:
    """For each key, whether it counts towards each of the report's shares."""
    buffer = editor.open(hole.path, hole.language, hole.prompt, hole.suffix)
    buffer.rest()
    time.sleep(PAUSE_S)
    keys, sent = keys_of(hole), []
    for key in keys[:max_keys]:
        buffer.type(key)
        pending = buffer.request(Trigger.AUTOMATIC)
        sent.append((buffer.edited_s, pending))
        time.sleep(max(buffer.edited_s + 1 / KEYS_PER_S - time.perf_counter(), 0))
        if not pending.reply.done():
            editor.cancel(pending)
    for count, (pressed_s, pending) in enumerate(sent, start=1):
        reply = editor.wait(pending)
        elapsed_ms, text = reply.ms_since(pressed_s), suggestion_in(reply)
        answered = elapsed_ms <= 1000 / KEYS_PER_S
        in_time = answered and bool(text.strip())
        is_right = "".join(keys[count:]).startswith(text[:1] + text[1:].partition("\n")[0])
        yield {
            "instant": in_time and elapsed_ms <= INSTANT_MS,
            "answered_instantly": elapsed_ms <= INSTANT_MS,
            "answered": answered,
            "in_time": in_time,
            "in_time_and_right": in_time and is_right,
        }
    buffer.close()
