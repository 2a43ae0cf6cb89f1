import dataclasses
import sys
from contextlib import closing
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace

import psutil
import pytest

from midspan.bench import edit_latency, scenarios
from midspan.bench.editor import Buffer, start_editor
from midspan.bench.llama_server import LlamaServer
from midspan.bench.lsp_client import LspClient
from midspan.bench.scenarios import (
    choose_holes,
    keys_of,
    measure_latency,
    one_core_busy,
    ratios_to_baseline,
    shortened,
)
from midspan.bench.timing import Sample, collect, latency_of
from midspan.core.completion import Cost, Trigger
from midspan.core.errors import MidspanError
from midspan.core.stats import read_stats, stats_folder
from tests.bench.rigs import LINE, knowing_rules, llama_stand_in, scripted_server, write_code
from tests.lsp.editor import eventually


@pytest.fixture
def holes(tmp_path):
    return list(map(shortened, choose_holes(write_code(tmp_path / "code"), count=10)))


def answered(pending):
    pending.reply.result(60)
    return pending


def test_sides_take_turns_at_going_first_and_the_warm_up_is_left_out():
    order = []

    def side(name):
        def run(number):
            order.append(name)
            yield "key", Sample(number)

        return run

    samples = collect({"a": side("a"), "b": side("b")}, range(3), warm_up_rounds=1)
    assert "".join(order) == "abbaab"
    assert samples["a"] == samples["b"] == {"key": [Sample(1), Sample(2)]}


def test_host_time_is_what_each_request_spent_outside_the_model():
    times_ms = (10, 1), (20, 18), (90, 50)
    found = latency_of([Sample(whole, "", Cost(model_ms=model)) for whole, model in times_ms])
    assert (found["p50_ms"], found["host_p50_ms"], found["model_p50_ms"]) == (20, 9, 18)


def test_holes_are_far_apart_and_rebuild_their_file(tmp_path, holes):
    assert sorted(hole.path for hole in holes) == ["m0.py", "m1.py", "m2.py"]
    for hole in holes:
        text = (tmp_path / "code" / hole.path).read_text(encoding="utf-8")
        assert len(hole.prompt) == 900
        assert text.endswith(hole.prompt + "".join(keys_of(hole)) + hole.suffix)
        assert keys_of(hole)[-len(LINE.strip()) - 1] == "\n    "


def test_both_models_get_the_same_prefixes(tmp_path, monkeypatch, holes):
    command, calls = scripted_server(tmp_path, monkeypatch, knowing_rules())
    with llama_stand_in() as (url, bodies), start_editor(command, {"prefetch": False}) as editor:
        report = measure_latency(editor, LlamaServer(url), holes)

    # Every answer here is right, so the server's memory could have served each warm request.
    assert [call["prefix"] for call in calls("invoked")] == [body["prompt"] for body in bodies]
    assert [body["cache_prompt"] for body in bodies] == [False, True, True, True] * 3
    assert all(body["stop"] == ["\n"] for body in bodies)
    assert not calls("automatic")

    ours, theirs = report["sides"]["midspan"], report["sides"]["llama.cpp"]
    samples = {situation: latency["samples"] for situation, latency in ours.items()}
    assert samples == {"cold": 2, "warm": 2, "next line": 2, "memory": 10}
    assert {latency["answered"] for latency in ours.values()} == {1}
    assert (theirs["cold"]["context_rows"], theirs["cold"]["passes"]) == (7, 2)
    assert theirs["cold"]["model_p50_ms"] == 0.375
    assert report["loaded_memory_mb"] > 10


@pytest.mark.parametrize("trigger", [Trigger.INVOKED, Trigger.AUTOMATIC])
@pytest.mark.parametrize("after_the_gap", ["\N{SNOWMAN}", ""], ids=["wrong", "absent"])
def test_each_line_is_typed_up_to_its_first_unforeseen_key(
    tmp_path, monkeypatch, holes, trigger, after_the_gap
):
    """Suggestions are right for three characters at a time, and never know the last bracket."""
    known = LINE.removesuffix(")")
    rules = [
        {"after": "\n" + known[:at], "text": known[at : at + 3]} for at in range(4, len(known))
    ]
    command, _ = scripted_server(tmp_path, monkeypatch, [*rules, {"text": after_the_gap}])
    with llama_stand_in() as (url, bodies), start_editor(command, {"prefetch": False}) as editor:
        report = measure_latency(editor, LlamaServer(url), holes[:2], trigger)
    assert [side["unforeseen"]["samples"] for side in report["sides"].values()] == [2, 2]
    assert "unforeseen" in report["p50_ratios_to_llama.cpp"]
    assert [body["prompt"].rpartition("\n")[2] for body in bodies[-2:]] == [known, LINE]


@pytest.mark.parametrize(
    ("rule", "message"),
    [({"load": True, "fails": "no such model"}, "no such model"), ({"raises": "x"}, "failed")],
)
def test_a_broken_engine_is_not_reported_as_fast(tmp_path, monkeypatch, holes, rule, message):
    command, _ = scripted_server(tmp_path, monkeypatch, [rule])
    with start_editor(command, {}) as editor, pytest.raises(MidspanError, match=message):
        measure_latency(editor, None, holes)


@pytest.mark.parametrize(
    ("rules", "in_time", "right"),
    [(knowing_rules(), 1, 1), ([{"text": "wrong"}], 1, 0), ([], 0, 0)],
    ids=["right", "wrong", "silent"],
)
def test_replay_counts_useful_suggestions(tmp_path, monkeypatch, holes, rules, in_time, right):
    command, _ = scripted_server(tmp_path, monkeypatch, rules)
    with start_editor(command, {}) as editor:
        editor.load_model(holes[0])
        # A key lasts for as long as its answer takes, so the machine's speed plays no part.
        request = Buffer.request
        monkeypatch.setattr(Buffer, "request", lambda *arguments: answered(request(*arguments)))
        monkeypatch.setattr(scenarios, "KEYS_PER_S", 0.001)
        monkeypatch.setattr(
            scenarios, "time", SimpleNamespace(perf_counter=perf_counter, sleep=lambda _: None)
        )
        report = scenarios.replay_typing(editor, holes[1:], max_keys=6)
    assert (report["keys"], report["answered"].value) == (6, 1)
    assert (report["in_time"].value, report["in_time_and_right"].value) == (in_time, right)


def test_replay_does_not_wait_for_a_slow_engine(tmp_path, monkeypatch, holes):
    monkeypatch.setattr(scenarios, "PAUSE_S", 0)
    rules = [{"before": "# file 9", "text": "x"}, {"until_cancelled": True}]
    command, calls = scripted_server(tmp_path, monkeypatch, rules)
    warm_up = dataclasses.replace(holes[0], suffix="\n# file 9")
    with start_editor(command, {}) as editor:
        editor.load_model(warm_up)
        report = scenarios.replay_typing(editor, holes[1:], max_keys=3)
    assert (report["keys"], report["answered"].value) == (3, 0)
    assert report["answered_instantly"].value == 0
    assert calls("cancelled")


def test_a_benchmark_adds_nothing_to_the_users_counts(tmp_path, monkeypatch, holes):
    command, _ = scripted_server(tmp_path, monkeypatch, knowing_rules())
    with start_editor(command, {"prefetch": False}) as editor:
        measure_latency(editor, None, holes[:2])
        editor.call("shutdown", None)
        state = Path(editor.server.environ()["XDG_STATE_HOME"])
        eventually(lambda: read_stats(state / "midspan/stats")[0])
    assert read_stats(stats_folder()) == ({}, [])


def test_next_edits_are_timed_on_a_text_that_is_put_back(tmp_path, monkeypatch):
    monkeypatch.setattr(edit_latency, "KEY_GAP_S", 0)
    monkeypatch.setattr(edit_latency, "SETTLE_S", 0)
    command, calls = scripted_server(tmp_path, monkeypatch, [{"text": "wrong"}])
    lines = ["def f(rows):", "    total = measure(rows)", "    return total"]
    with (
        start_editor(command, {"prefetch": False}) as on,
        start_editor(command, {"prefetch": False, "next_edits": False}) as off,
    ):
        monkeypatch.setattr(edit_latency, "library_lines", lambda size: lines)
        found = edit_latency.measure(on, off, len(lines), trials=1)
    assert [one["samples"] for one in found.values()] == [
        edit_latency.KEYS,
        1,
        1,
        edit_latency.KEYS,
    ]
    texts = [call["prefix"] + call["suffix"] for call in calls("invoked")]
    assert texts == ["def f(rows):\n    total = \n    return total"] * 2


def test_the_busy_process_spins_and_ends_with_its_block():
    before = set(psutil.Process().children())
    with one_core_busy():
        [spinner] = set(psutil.Process().children()) - before
        eventually(lambda: spinner.cpu_times().user > 0.2)
    assert not spinner.is_running()


def test_a_wrong_baseline_is_explained():
    with pytest.raises(MidspanError, match="should be an address"):
        LlamaServer("llama")
    with llama_stand_in({"other": 1}) as (url, _):
        with pytest.raises(MidspanError, match="is not a llama"):
            LlamaServer(url).continue_line("", True)
        with pytest.raises(MidspanError, match="404"):
            LlamaServer(url + "/v1").continue_line("", True)


def test_a_server_that_dies_gives_its_last_words():
    dying = [sys.executable, "-c", "input(); raise SystemExit('out of cheese')"]
    with closing(LspClient(dying)) as client, pytest.raises(MidspanError, match="out of cheese"):
        client.call("initialize", {})


def test_an_empty_answer_takes_its_hole_out_of_the_second_ratio():
    def timed(*answers):
        return {"warm": [Sample(time_ms, text) for time_ms, text in answers]}

    ours, theirs = timed((900, "a"), (300, "b"), (5, "")), timed((1, " "), (600, "b"), (700, "c"))
    assert ratios_to_baseline(ours, theirs) == {
        "p50_ratios_to_llama.cpp": {"warm": 0.5},
        "ratios_where_both_answered": {"warm": 0.5},
        "samples_where_both_answered": {"warm": 1},
    }
    assert not any(ratios_to_baseline(ours, {}).values())
