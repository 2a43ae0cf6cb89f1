"""Answers that are made before their key."""

import asyncio
from types import SimpleNamespace

import pytest

from midspan.core.completion import Cost, Trigger
from midspan.core.schema import Settings
from midspan.lsp import prefetcher
from midspan.lsp.memory import Entry, Memory, Suggestion, Suggestions
from midspan.lsp.place import CLOSERS, Place
from tests.lsp.editor import eventually

START = Place("a.py", 4, "x = ", "\n")


def answer(text="", **ways):
    items = (Suggestion(text, text),) if text else ()
    return Suggestions(items, continuations=tuple(ways.items()))


@pytest.fixture
def work_ahead(monkeypatch):
    """Follows a whole plan on a clock of its own. Returns when each text was asked about."""
    clock = SimpleNamespace(now_s=100.0)

    async def sleep(seconds):
        clock.now_s += max(seconds, 0)

    monkeypatch.setattr(prefetcher, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    monkeypatch.setattr(
        prefetcher, "asyncio", SimpleNamespace(sleep=sleep, create_task=asyncio.create_task)
    )

    def work_ahead(answers, typed="", answer_s=0.0, context_rows=0, **settings):
        memory, asked = Memory(), []

        async def ask(question):
            place, keys = question.place, question.place.prefix.removeprefix(START.prefix)
            if question.trigger is Trigger.PREPARE:
                return Suggestions(cost=Cost(context_rows * question.reads_context))
            if not memory.recall(place, Trigger.AUTOMATIC):
                asked.append((keys, clock.now_s - 100))
                clock.now_s += answer_s
                memory.remember(Entry(place, Trigger.AUTOMATIC, answers.get(keys, answer())))
            return None

        async def run():
            memory.remember(Entry(START, Trigger.AUTOMATIC, answers[""]))
            cursor = START.after_typing(typed)
            shown = memory.recall(cursor, Trigger.AUTOMATIC)
            prefetcher.Prefetcher(ask).start(cursor, shown, memory, Settings(**settings))
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        asyncio.run(run())
        return asked

    return work_ahead


def texts(asked):
    return [keys for keys, _ in asked]


def test_the_likeliest_key_goes_first_and_each_answer_brings_further_guesses(work_ahead):
    answers = {"": answer(min=0.2, max=0.4, len=0.1, zip=0.001), "m": answer(ax=0.5, ode=0.1)}
    assert texts(work_ahead(answers)) == ["m", "ma", "l", "mo"]


def test_keys_that_follow_the_suggestion_are_not_asked_about(work_ahead):
    answers = {"": answer("max", max_size=0.6, min=0.2, len=0.2)}
    assert texts(work_ahead(answers)) == ["max", "l", "mi", "max\n"]
    assert texts(work_ahead(answers, typed="m")) == ["max", "mi", "max\n"]


def test_a_line_that_is_likely_whole_gets_its_next_line(work_ahead):
    assert texts(work_ahead({"": answer(**{"{\n": 0.9}), "{": answer(**{"\n": 0.9})})) == [
        "{",
        "{\n    ",
    ]


def test_guessing_keeps_to_its_share_of_the_time(work_ahead):
    answers = {"": answer(**dict.fromkeys("abcdefghijklmnopqrst", 0.05))}
    *earlier, (_, last_s) = work_ahead(answers, answer_s=1.0)
    assert len(earlier) == 19 == prefetcher.TIME_SHARE * (last_s + prefetcher.BURST_S)


def test_guesses_are_made_again_once_the_model_has_read_more(work_ahead):
    assert texts(work_ahead({"": answer(a=0.9)}, context_rows=900)) == ["a", "", "a"]
    shown = {"": answer("a", a=0.9)}
    assert texts(work_ahead(shown, context_rows=900)) == ["a", "a\n", "a"]


@pytest.mark.parametrize(
    "settings", [{"prefetch": False}, {"engine": "https://far"}, {"auto_trigger": False}]
)
def test_no_key_is_guessed_unless_idle_time_is_ours_to_use(work_ahead, settings):
    assert work_ahead({"": answer(a=0.9)}, **settings) == []


@pytest.mark.parametrize("is_on_battery", [False, True])
def test_a_likely_key_is_answered_from_memory_but_not_on_battery(start, is_on_battery):
    script = [
        {"after": "n = ", "continuations": [["len(", 0.4], ["max(", 0.3]]},
        {"after": "n = m", "text": "ax(xs)"},
    ]
    editor = start(*script, env={"SCRIPTED_ON_BATTERY": "1"} if is_on_battery else {})
    buffer = editor.open("a.py", "import os\r\nn = |\r\n")
    editor.wait_until("ready")
    assert buffer.ghost() == ""
    eventually(lambda: editor.calls("prepare"))
    buffer.type("m")
    assert buffer.ghost() == "ax(xs)"
    assert editor.call("midspan/explain")["source"] == ("model" if is_on_battery else "memory")


def test_an_answer_made_at_a_resting_cursor_gets_its_block_once_it_is_shown(start):
    first_line = {"after": ":\n    ", "max_lines": 1, "text": "lock()", "may_go_on": True}
    editor = start(first_line, {"after": ":\n    ", "text": "lock()\n    work()"})
    buffer = editor.open("a.py", "def f():\n    |\n")
    editor.wait_until("ready")
    editor.notify("midspan/cursorRested", buffer.at_cursor())
    eventually(lambda: editor.calls("prepare"))
    assert buffer.ghost() == "lock()"
    eventually(lambda: buffer.ghost() == "lock()\n    work()")


def test_a_first_line_gets_its_block_though_another_was_answered_since(start):
    first_line = {"after": ":\n    ", "max_lines": 1, "text": "lock()", "may_go_on": True}
    editor = start(first_line, {"after": ":\n    ", "text": "lock()\n    work()"})
    buffers = [editor.open(name, "def f():\n    |\n") for name in ("a.py", "b.py")]
    editor.wait_until("ready")
    for buffer in buffers:
        editor.notify("midspan/cursorRested", buffer.at_cursor())
        path = buffer.uri.rpartition("/")[2]
        eventually(lambda path=path: path in [call["path"] for call in editor.calls("prepare")])
    eventually(lambda: buffers[0].ghost() == "lock()\n    work()")


@pytest.mark.parametrize(("opener", "closer"), ["()", "[]", '""', ("(", ""), ('"', "")])
@pytest.mark.parametrize("shows", [False, True], ids=["unsure", "typed through"])
def test_the_key_that_opens_a_bracket_is_foreseen_as_the_editor_types_it(
    start, opener, closer, shows
):
    line = f"{opener}xs{CLOSERS[opener]} + 1"
    editor = start(
        {"after": "n = ", "text": line * shows, "continuations": [[line, 0.9]]},
        {"after": f"n = {opener}", "text": "xs"},
    )
    buffer = editor.open("a.py", "m = |\n")
    editor.wait_until("ready")
    buffer.items()
    buffer.type(opener, auto_closed=closer)
    buffer.items()
    buffer = editor.open("b.py", "n = |\n")
    buffer.items()
    eventually(lambda: editor.calls("prepare") and editor.calls("prepare")[-1]["path"] == "b.py")
    buffer.type(opener, auto_closed=closer)
    assert buffer.ghost().startswith("xs")
    assert editor.call("midspan/explain")["source"] == "memory"


@pytest.mark.parametrize(
    ("before", "key", "after"),
    [
        ("f|\n", "(", "f(|)\n"),
        ("f|x", "(", "f(|x"),
        ("f(x|)", ")", "f(x)|"),
        ("f[x|]", "]", "f[x]|]"),
        ("s = |", "'", "s = '|'"),
        ("s = 'a|'", "'", "s = 'a'|"),
        ("# it|", "'", "# it'|"),
    ],
)
def test_a_key_in_an_editor_that_closes_some_openers(before, key, after):
    prefix, suffix = before.split("|")
    place = Place("a.py", len(prefix), prefix, suffix).after_key(key, closed={"(", "'"})
    assert f"{place.prefix}|{place.suffix}" == after
