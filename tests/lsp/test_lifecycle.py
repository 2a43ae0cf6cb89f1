"""Starting, loading, unloading, crashing and exiting."""

import json
import subprocess
import sys
from operator import itemgetter

import psutil
import pytest

from midspan.lsp.server import WATCHDOG_EXIT_CODE
from tests.lsp.editor import INVOKED, eventually

ANSWER = {"after": "ret", "text": "urn"}
MIDSPAN_LSP = [sys.executable, "-c", "from midspan.cli.main import main; main()", "lsp"]


def progress_steps(editor):
    return [each["value"] for each in editor.received("$/progress")]


def test_the_real_command_answers_initialize_without_torch_and_exits_cleanly(launch):
    editor = launch(command=[*MIDSPAN_LSP, "--stdio"], env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert editor.reply(editor.send("midspan/explain", {}))["error"]["code"] == -32002
    capabilities = editor.initialize(encoding="utf-8")["capabilities"]
    assert capabilities["positionEncoding"] == "utf-8"
    assert capabilities["inlineCompletionProvider"] is True
    assert "completionProvider" not in capabilities
    assert editor.call("shutdown") is None
    assert editor.reply(editor.send("midspan/explain", {}))["error"]["code"] == -32600
    editor.notify("exit", None)
    assert editor.exit_code() == 0
    assert "pygls" in editor.log()
    assert "torch" not in editor.log()


def test_the_status_names_what_was_loaded_and_not_the_setting(start):
    editor = start()
    editor.open("a.py", "x = |")
    assert editor.wait_until("ready")["message"] == "Ready: scripted"
    assert editor.call("midspan/explain")["model"] == "scripted"
    editor.configure(enabled=False)
    assert editor.call("midspan/explain")["model"] == ""


def test_the_schema_is_printed():
    printed = subprocess.run([*MIDSPAN_LSP, "--print-schema"], capture_output=True, check=True)
    properties = json.loads(printed.stdout)["properties"]
    assert properties["model"]["default"] == "auto"
    assert all(each["description"] for each in properties.values())


@pytest.mark.weights
def test_real_weights_fill_a_hole(launch):
    editor = launch(command=MIDSPAN_LSP)
    editor.initialize({"prefetch": False, "timeout_s": 600})
    text = "def total(values):\n    result = 0\n    for |\n        result += value\n"
    request = editor.open("a.py", text + "    return result\n").ask(INVOKED)
    [reply] = eventually(lambda: editor.replies(request), patience_s=900)
    texts = [item["insertText"] for item in reply["result"]["items"]]
    assert texts[:1] == ["value in values:"], editor.explain()


def test_loading_is_lazy_shows_progress_and_keeps_only_an_invoked_request_waiting(start):
    editor = start({"load": True, "delay_s": 2}, ANSWER)
    assert editor.status()["state"] == "idle"
    assert editor.calls() == []
    buffer = editor.open("a.py", "ret|")
    assert buffer.items() == []
    assert editor.wait_until("downloading")["message"] == "Downloading the script (50%)"
    assert buffer.ghost(INVOKED) == "urn"
    assert editor.status()["state"] == "ready"
    assert "latencyMs" in editor.status()
    steps = progress_steps(editor)
    assert (steps[0]["kind"], steps[-1]["kind"]) == ("begin", "end")
    assert ("loading", "Loading the download") in [
        (each["state"], each["message"]) for each in editor.received("didChangeStatus")
    ]
    assert 50 in [step.get("percentage") for step in steps]
    assert "Libraries print" in editor.log()
    assert "native code" in editor.log()


def test_a_load_within_a_request_shows_progress_and_is_no_time_out(start):
    editor = start({"after": "ver", "loads_s": 4, "text": "ify"}, ANSWER, timeout_s=0.5)
    buffer = editor.open("a.py", "ver|")
    editor.wait_until("ready")
    eventually(lambda: [each for each in progress_steps(editor) if each["kind"] == "end"])
    earlier = len(progress_steps(editor))
    assert buffer.ghost(INVOKED) == "ify"
    assert (editor.status()["state"], editor.status()["kind"]) == ("ready", "Normal")
    eventually(lambda: progress_steps(editor)[-1]["kind"] == "end")
    begin, _ = progress_steps(editor)[earlier:]
    assert (begin["message"], begin["percentage"]) == ("Downloading a spare", 25)
    assert editor.open("b.py", "ret|").ghost() == "urn"


def test_typing_does_not_wait_for_a_load_within_a_request(start):
    editor = start({"after": "ver", "loads_s": 3600}, ANSWER)
    editor.open("a.py", "ver|").ask(INVOKED)
    eventually(lambda: "spare" in editor.status()["message"])
    assert editor.open("b.py", "ret|").items() == []
    assert editor.explain() == "Downloading a spare"


def test_a_failure_after_a_load_within_a_request_stays_in_the_status(start):
    editor = start({"loads_s": 0, "fails": "The spare broke"})
    assert editor.open("a.py", "ver|").items(INVOKED) == []
    # Answering ahead may ask once more, and fail in the same way.
    eventually(
        lambda: itemgetter("state", "message")(editor.status()) == ("ready", "The spare broke")
    )


def test_no_message_is_sent_twice(launch):
    editor = launch([{**ANSWER, "notice": "`small` stands in"}])
    editor.initialize({"midspan": {}})
    for model in ("one", "two"):
        editor.notify("workspace/didChangeConfiguration", {"settings": {"midspan": "on"}})
        editor.configure(debounce_ms="soon")
        editor.configure(model=model)
        assert editor.open(f"{model}.py", "ret|").ghost(INVOKED) == "urn"
    shown = [each["message"] for each in editor.received("window/showMessage")]
    assert len(shown) == len(set(shown)) == 3


def test_a_bare_client_gets_suggestions_and_nothing_that_it_did_not_ask_for(launch):
    editor = launch([ANSWER])
    editor.encoding = editor.call("initialize", {"capabilities": []})["capabilities"][
        "positionEncoding"
    ]
    editor.notify("initialized", [])
    assert editor.open("a.py", "🚀 ret|").ghost(INVOKED) == "urn"
    assert [message for message in editor.messages if "method" in message] == []


def test_a_failed_load_is_shown_once_and_tried_again_when_asked(start):
    editor = start({"load": True, "fails": "No network, and no cached model"})
    buffer = editor.open("a.py", "ret|")
    assert editor.wait_until("error")["kind"] == "Error"
    assert buffer.items() == []
    assert len(editor.calls("load")) == 1
    assert buffer.items(INVOKED) == []
    assert len(editor.calls("load")) == 2
    assert editor.explain() == "No network, and no cached model"
    assert len(editor.received("window/showMessage")) == 1


def test_no_model_is_loaded_while_off_and_switching_off_unloads_it(start):
    editor = start(ANSWER, enabled=False)
    buffers = [editor.open(f"{name}.py", "ret|") for name in "abc"]
    assert buffers[0].items(INVOKED) == []
    assert (editor.status()["state"], editor.status()["enabled"]) == ("off", False)
    assert editor.calls() == []
    editor.configure(enabled=True)
    assert buffers[0].ghost(INVOKED) == "urn"
    editor.open(".env", "|")
    assert (editor.status()["state"], editor.status().get("enabled")) == ("off", None)
    editor.configure(enabled=False)
    eventually(lambda: editor.calls("unload"))


def test_an_idle_model_is_unloaded_and_comes_back(start):
    editor = start(ANSWER, unload_after_s=0.5)
    buffer = editor.open("a.py", "re|")
    eventually(lambda: editor.calls("unload"))
    assert editor.status()["state"] == "idle"
    buffer.type("t")
    assert buffer.ghost(INVOKED) == "urn"


def test_another_model_replaces_the_first_and_its_answers(start):
    editor = start(ANSWER)
    buffer = editor.open("a.py", "ret|")
    buffer.items(INVOKED)
    editor.configure(model="other")
    assert buffer.ghost(INVOKED) == "urn"
    events = [
        call.get("model", call["event"]) for call in editor.calls("load", "unload", "invoked")
    ]
    assert events == ["auto", "invoked", "unload", "other", "invoked"]


def test_an_engine_that_has_stepped_down_says_so_once_and_in_the_status(start):
    editor = start({**ANSWER, "notice": "`small` stands in"})
    for name in ("a.py", "b.py"):
        assert editor.open(name, "ret|").ghost(INVOKED) == "urn"
    assert (editor.status()["kind"], editor.status()["message"]) == ("Warning", "`small` stands in")
    assert len(editor.received("window/showMessage")) == 1


def test_a_warning_ends_with_an_invoked_answer_that_has_none(start):
    editor = start({"after": "bad", "text": "x", "notice": "offline"}, ANSWER)
    assert editor.open("a.py", "bad|").ghost(INVOKED) == "x"
    assert editor.open("b.py", "ret|").ghost() == "urn"
    assert editor.status()["kind"] == "Warning"
    assert editor.open("c.py", "ret|").ghost(INVOKED) == "urn"
    assert editor.status()["kind"] == "Normal"


def test_an_index_that_cannot_be_kept_is_a_warning_and_suggestions_go_on(start, tmp_path):
    (tmp_path / "cache").touch()
    editor = start(ANSWER)
    assert editor.open("a.py", "ret|").ghost(INVOKED) == "urn"
    eventually(lambda: editor.status()["kind"] == "Warning")
    assert "index" in editor.status()["message"]


def test_a_hang_times_out_with_its_reason_and_the_next_request_is_served(start):
    editor = start({"after": "hang", "until_cancelled": True}, ANSWER, timeout_s=1)
    assert editor.open("a.py", "hang|").items(INVOKED) == []
    assert "timed out after 1 s" in editor.explain()
    assert editor.open("b.py", "ret|").ghost() == "urn"


def test_a_call_that_really_blocks_makes_the_watchdog_answer_and_exit(start):
    editor = start({"after": "hang", "delay_s": 3600}, ANSWER, timeout_s=0.3)
    assert editor.open("a.py", "hang|").items(INVOKED) == []
    assert editor.open("b.py", "ret|").items() == []
    assert editor.exit_code() == WATCHDOG_EXIT_CODE
    assert "stuck" in editor.received("didChangeStatus")[-1]["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="the script calls the C library's sleep")
def test_a_call_that_blocks_holding_the_gil_ends_the_process_too(start):
    editor = start({"after": "hang", "crash": "gil"}, timeout_s=0.1)
    editor.open("a.py", "hang|").ask(INVOKED)
    assert editor.exit_code() == 1
    [record] = editor.home.glob("state/**/*.log")
    assert "misbehave" in record.read_text()


def test_a_path_that_keeps_crashing_moves_to_the_cpu_and_then_is_switched_off(start):
    sticky = {"raises": "CUDA error: an illegal memory access was encountered"}
    for crash, device in [
        (sticky, "auto"),
        ({"crash": "segfault"}, "auto"),
        *[(sticky, "cpu")] * 2,
    ]:
        editor = start(crash)
        buffer = editor.open("a.py", "x|")
        assert editor.wait_until("ready")["kind"] == ("Warning" if device == "cpu" else "Normal")
        request = buffer.ask()
        assert editor.exit_code() != 0
        assert editor.calls("load")[0]["device"] == device
        assert crash is not sticky or editor.reply(request)["result"] == {"items": []}
    editor = start(ANSWER)
    buffer = editor.open("a.py", "ret|")
    assert "keeps crashing" in editor.wait_until("error")["message"]
    assert editor.calls() == []
    editor.configure(model="other")
    assert buffer.ghost(INVOKED) == "urn"


def test_running_out_of_gpu_memory_is_not_fatal(start):
    editor = start({"after": "big", "raises": "CUDA error: out of memory"}, ANSWER)
    assert editor.open("a.py", "big|").items(INVOKED) == []
    assert editor.open("b.py", "ret|").ghost() == "urn"


def test_it_exits_when_stdin_closes_in_mid_decode_and_that_is_no_crash(start):
    editor = start({"delay_s": 3600})
    editor.open("a.py", "x|").ask(INVOKED)
    eventually(lambda: editor.calls("invoked"))
    assert list(editor.home.glob("state/**/*.log"))
    editor.process.stdin.close()
    assert editor.exit_code() == 0
    assert list(editor.home.glob("state/**/*.log")) == []


def test_it_exits_when_the_editor_dies(launch):
    parent = psutil.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    editor = launch()
    editor.initialize(processId=parent.pid)
    parent.kill()
    assert editor.exit_code() == 0
    parent.communicate()
