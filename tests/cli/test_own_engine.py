"""The `engine` setting with someone else's server. The fakes refuse what the real ones do."""

import math
import re
import select
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from midspan.cli import doctor
from midspan.cli.completers import connect
from midspan.core.auditions import changed_record
from midspan.core.completion import Completion, Request, Snippet, Trigger
from midspan.core.edits.asking import next_edit
from midspan.core.edits.question import Edit
from midspan.core.errors import MidspanError, UnreachableError
from midspan.core.schema import own_server
from midspan.core.settings import load_settings
from midspan.serve import upstream
from tests.lsp.editor import INVOKED, Editor, eventually
from tests.lsp.test_next_edits import File
from tests.serve.fake_server import Handler, Reply, events, fake_server, saying
from tests.serve.running import InThread

QWEN = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>", "<|repo_name|>")
MELLUM = ("<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<filename>", "</assistant>")
DEEPSEEK = ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>")
SPECIAL = (*QWEN, *MELLUM, *DEEPSEEK, "<|fim_pad|>", "<fim_pad>", "<｜end▁of▁sentence｜>")
STOPPED = {"choices": [{"finish_reason": "stop"}]}
VALUES = [("values", 0.9), (")", 0.99)]
MEAN = "def mean(values):\n    return sum(values) / len(|)\n"


def entry(piece, probability, rivals=()):
    top = [entry(*each) for each in rivals]
    return {"token": piece, "logprob": math.log(probability), "top_logprobs": top}


def llama_cpp(tokens, fills=True):
    def reply(path, body):
        if path == "/infill" and not fills:
            return Reply({"error": {"message": "Infill is not supported by this model"}}, 501)
        chunks = ({"content": one[0], "completion_probabilities": [entry(*one)]} for one in tokens)
        return events(*chunks, {"content": "", "stop": True, "stop_type": "eos"})

    return reply


def ollama(tokens, fills=True):
    def reply(path, body):
        assert path == "/api/generate"
        if body.get("suffix") and not fills:
            return Reply({"error": "library/the-model does not support insert"}, 400)
        is_chat = not body.get("suffix") and not body.get("raw")
        written = [("Sure!", 1)] if is_chat else tokens
        chunks = ({"response": one[0], "logprobs": [entry(*one)]} for one in written)
        return events(*chunks, {"response": "", "done": True, "done_reason": "stop"}, ndjson=True)

    return reply


def vllm(tokens, fills=True, markers=QWEN):
    def reply(path, body):
        if path == "/tokenize":
            is_one = fills and body["prompt"] in markers and not body["add_special_tokens"]
            return Reply({"tokens": [7] if is_one else [1, 2, 3]})
        if body.get("suffix") is not None:
            return Reply({"error": {"message": "suffix is not currently supported"}}, 400)
        choices = (
            {"text": piece, "logprobs": {"tokens": [piece], "token_logprobs": [math.log(p)]}}
            for piece, p in tokens
            if piece not in SPECIAL or body.get("skip_special_tokens") is False
        )
        return events(*({"choices": [choice]} for choice in choices), STOPPED, {"choices": []})

    return reply


def openai(tokens):
    return events(
        *({"choices": [{"text": piece, "logprobs": None}]} for piece, _ in tokens), STOPPED
    )


def mistral(tokens):
    deltas = [{"role": "assistant"}, *({"content": piece} for piece, _ in tokens)]
    return events(*({"choices": [{"delta": delta}]} for delta in deltas), STOPPED)


SERVERS = {"llama.cpp": llama_cpp, "ollama": ollama, "vllm": vllm}
HOSTED = {"openai": openai, "mistral": mistral}


def connected(**flags):
    return connect(load_settings(flags=flags)[0], lambda message, fraction: None)


@pytest.fixture
def serving():
    with ExitStack() as stack:

        def serving(kind, reply, models=("the-model",), named="", **settings):
            server = stack.enter_context(fake_server(reply))
            server.models = models
            flags = {"engine": f"{kind}+{server.url}{named}", **settings}
            return stack.enter_context(closing(connected(**flags))), server

        yield serving


def ask(engine, marked, trigger=Trigger.AUTOMATIC, **fields):
    prefix, _, suffix = marked.rpartition("|")
    return engine.complete(Request(prefix, suffix, "python", trigger, **fields))


@pytest.mark.parametrize("kind", SERVERS | HOSTED)
def test_each_kind_of_server_is_fitted_to_the_text(serving, kind):
    engine, server = serving(kind, (SERVERS | HOSTED)[kind](VALUES))
    for trigger in (Trigger.AUTOMATIC, Trigger.INVOKED):
        completion = ask(engine, MEAN, trigger)
        assert (completion.text, completion.notice) == ("values", "")
        assert completion.confidence == pytest.approx(0.9 if kind in SERVERS else 0)
    assert server.requests[-1]["body"]["model"] == "the-model"
    assert ask(engine, "print(len(|").text == "values)"


@pytest.mark.parametrize("kind", SERVERS)
def test_what_the_model_doubts_is_not_shown_unasked(serving, kind):
    tokens = [("count", 0.95), (" +", 0.02), (" offset", 0.1)]
    engine, _ = serving(kind, SERVERS[kind](tokens))
    assert ask(engine, "total = |\n").text == "count"
    assert ask(engine, "total = |\n", Trigger.INVOKED).text == "count + offset"


@pytest.mark.parametrize("kind", SERVERS)
def test_a_model_that_cannot_fill_in_still_serves_and_says_so(serving, kind, monkeypatch):
    engine, server = serving(kind, SERVERS[kind]([(" 42", 0.99)], fills=False))
    completion = ask(engine, "x = |\nafter = 1", path="a.py")
    assert completion.text == "42" and "none after the cursor" in completion.notice
    assert server.requests[-1]["body"]["prompt"] == "# a.py\nx ="
    server.requests.clear()
    ask(engine, "y = |")
    assert len(server.requests) == 1

    server.reply = SERVERS[kind]([("42", 0.99)])
    monkeypatch.setattr(upstream, "OFFER_SUFFIX_AGAIN_S", 0)
    assert not ask(engine, "x = |\nafter = 1").notice
    assert "after = 1" in repr(server.requests[-1]["body"])


def test_vllm_named_as_openai_loses_only_the_suffix(serving):
    engine, _ = serving("openai", vllm([(" 42", 0.99)]))
    completion = ask(engine, "x = |\ny = 1")
    assert completion.text == "42" and "another kind" in completion.notice


def test_llama_cpp_writes_a_begun_word_again(serving):
    rivals = [(" os", 0.5), (" collections", 0.009), (" collection", 0.001)]
    engine, server = serving("llama.cpp", llama_cpp([(" collections", 0.009, rivals)], False))
    completion = ask(engine, "import collec|\n")
    assert (completion.text, completion.confidence) == ("tions", pytest.approx(0.9))
    body = server.requests[-1]["body"]
    assert (body["prompt"], body["grammar"]) == ("import", 'root ::= " collec" .*')
    server.reply = llama_cpp([(" collections", 0.009, [(" os", 0.5), (" re", 0.4)])], False)
    assert ask(engine, "import collec|\n", Trigger.INVOKED).confidence == pytest.approx(0.5)
    assert ask(engine, "import json|\n", Trigger.INVOKED).text == ""


def test_vllm_gets_the_models_own_prompt_in_which_text_stays_text(serving):
    engine, server = serving("vllm", vllm(VALUES))
    snippets = (Snippet("best.py", "b = 2\n"), Snippet("other.py", "c = '<|file_sep|>'"))
    ask(engine, "a = '<|fim_middle|>'\nlen(|)", path="src/a.py", snippets=snippets)
    assert server.requests[-1]["body"]["prompt"] == (
        "<|repo_name|>project\n<|file_sep|>other.py\nc = '< |file_sep|>'\n"
        "<|file_sep|>best.py\nb = 2\n<|file_sep|>src/a.py\n"
        "<|fim_prefix|>a = '< |fim_middle|>'\nlen(<|fim_suffix|>)<|fim_middle|>"
    )


def test_a_block_is_read_to_its_end_and_the_server_is_then_hung_up_on(serving):
    lines = ["total = sum(xs)\n", "    return total\n", "\n", "def other():\n"]
    reply = openai([(line, 1) for line in lines])
    reply.hangs, reply.headers["Content-Length"] = True, 10**5
    engine, server = serving("openai", reply)
    assert ask(engine, "def add(xs):\n    |\n").text == "total = sum(xs)\n    return total"
    assert server.hung_up.wait(30)
    assert ask(engine, "def add(xs):\n    |\n", max_lines=1).text == "total = sum(xs)"


def test_a_line_cut_by_the_token_limit_strands_nothing(serving):
    cut = {"choices": [{"text": 'name + "unfinis', "finish_reason": "length"}]}
    assert ask(serving("openai", Reply(cut))[0], "x = |\n").text in ("name", "name +", "name + ")


@pytest.mark.parametrize(
    ("markers", "end"),
    [
        (QWEN, "<|file_sep|>"),
        (QWEN, "<|fim_pad|>"),
        (MELLUM, "<filename>"),
        (MELLUM, "<fim_pad>"),
        (DEEPSEEK, "<｜end▁of▁sentence｜>"),
    ],
)
def test_vllms_answer_ends_at_a_special_token(serving, markers, end):
    engine, _ = serving("vllm", vllm([("count", 1), (end, 1), ("utils.py", 1)], markers=markers))
    assert ask(engine, "total = |\n").text == "count"


CUT_OFF = {
    "llama.cpp": {"content": "compute_to", "stop": False},
    "ollama": {"response": "compute_to", "done": False},
    "vllm": {"choices": [{"text": "compute_to", "finish_reason": None}]},
    "openai": {"choices": [{"text": "compute_to", "finish_reason": None}]},
    "mistral": {"choices": [{"delta": {"content": "compute_to"}, "finish_reason": None}]},
}


@pytest.mark.parametrize("says_done", [False, True])
@pytest.mark.parametrize("kind", CUT_OFF)
def test_a_stream_that_closes_without_finishing_gives_no_answer(serving, kind, says_done):
    reply = events(CUT_OFF[kind], ndjson=kind == "ollama")
    if not says_done:
        reply.body = reply.body.removesuffix(b"data: [DONE]\n\n")
    engine, _ = serving(kind, lambda path, body: vllm([])(path, body) if "token" in path else reply)
    for trigger in (Trigger.AUTOMATIC, Trigger.INVOKED):
        with pytest.raises(MidspanError, match="broke off"):
            ask(engine, "total = |\n", trigger)


@pytest.mark.parametrize("reason", ["abort", "error", "content_filter"])
def test_nor_does_one_that_the_server_gave_up_on(serving, reason):
    reply = events(CUT_OFF["openai"], {"choices": [{"text": "", "finish_reason": reason}]})
    with pytest.raises(MidspanError, match="gave up"):
        ask(serving("openai", reply)[0], "total = |\n")


class SlowOllama:
    """As in the real one, a request loads the model, and hanging up abandons the load."""

    def __init__(self, server):
        self.server, self.aborted = server, 0
        self.has_begun, self.may_finish = threading.Event(), threading.Event()
        server.loaded, server.reply = [], self

    def __call__(self, path, body):
        while not self.server.loaded:
            self.has_begun.set()
            may_finish = self.may_finish.wait(0.005)
            if select.select([self.server.current.connection], [], [], 0)[0]:
                self.aborted += 1
                return Reply()
            if may_finish:
                self.server.loaded = [f"{body['model']}:latest"]
        if not body.get("prompt"):
            return Reply({"response": "", "done": True, "done_reason": "load"})
        return ollama([("42", 0.99)])(path, body)


@pytest.mark.parametrize(("unload_after_s", "keep_alive"), [(900, 900), (0, -1)])
def test_ollama_loads_before_the_first_key_and_is_kept_loaded(unload_after_s, keep_alive):
    with fake_server(None) as server:
        SlowOllama(server).may_finish.set()
        flags = {"engine": f"ollama+{server.url}", "unload_after_s": unload_after_s}
        with closing(connected(**flags)) as engine:
            assert server.loaded
            assert [ask(engine, "x = |").text for _ in range(2)] == ["42", "42"]
    assert [each["body"]["keep_alive"] for each in server.requests] == [keep_alive] * 3


def test_no_key_aborts_the_load_of_a_model_that_ollama_has_dropped(serving):
    engine, server = serving("ollama", None)
    slow = SlowOllama(server)
    with ThreadPoolExecutor(1) as pool:
        for prefix in ("x", "x ", "x ="):
            cancel = threading.Event()
            answer = pool.submit(engine.complete, Request(prefix), cancel)
            assert slow.has_begun.wait(30)
            cancel.set()
            assert answer.result(30).text == ""
    with pytest.raises(MidspanError, match="did not answer"):
        ask(engine, "x = |", deadline_s=0.05)
    slow.may_finish.set()
    assert (ask(engine, "x = |").text, slow.aborted, len(server.requests)) == ("42", 0, 2)


def diagnose(engine, monkeypatch):
    monkeypatch.setenv("MIDSPAN_ENGINE", engine)
    monkeypatch.setenv("MIDSPAN_MODEL", "no model here")
    result = CliRunner().invoke(doctor.command, catch_exceptions=False)
    assert result.exit_code == ("No problems found" not in result.output)
    return result.output


@pytest.mark.parametrize("kind", SERVERS | HOSTED)
def test_doctor_checks_the_server_that_is_set(kind, monkeypatch):
    with fake_server((SERVERS | HOSTED)[kind]([("np", 0.99)])) as server:
        engine = f"{kind}+{server.url}"
        said = diagnose(engine, monkeypatch)
        assert "the-model" in said and "'np'" in said and "No problems found" in said
        server.reply = Reply(status=401)
        assert "check the key" in diagnose(engine, monkeypatch)
        server.reply = saying("")
        assert "left an easy hole empty" in diagnose(engine, monkeypatch)
    assert "cannot be reached" in diagnose(engine, monkeypatch)


def test_doctor_checks_a_midspan_server(monkeypatch):
    server = InThread()
    try:
        assert "No problems found" in diagnose(server.url, monkeypatch)
        server.service.answer = Completion("np", notice="The GPU failed")
        assert "The GPU failed" in diagnose(server.url, monkeypatch)
    finally:
        server.stop()
    assert "Cannot reach" in diagnose(server.url, monkeypatch)


def test_the_manuals_setting_for_inception_asks_as_its_api_documents(serving):
    def inception(path, body):
        is_known = (path, body["model"]) == ("/v1/fim/completions", "mercury-edit-2")
        return openai(VALUES) if is_known else Reply(status=404)

    page = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    [(kind, rest)] = re.findall(r"`(\w+)\+https://api\.inceptionlabs\.ai(\S+)`", page)
    assert ask(serving(kind, inception, named=rest)[0], MEAN).text == "values"


def test_nothing_is_sent_from_a_comment_or_an_idle_editor(serving):
    engine, server = serving("openai", saying("more"))
    assert not ask(engine, "# some |").text and not ask(engine, "x = |", Trigger.PREPARE).text
    assert not server.requests


@pytest.mark.parametrize(
    ("models", "named", "setting", "used"),
    [
        (["a:1b", "b:7b"], "#b:7b", "small", "b:7b"),
        (["a:latest", "b:7b"], "", "a", "a"),
        (["only"], "", "small", "only"),
        (None, "", "theirs", "theirs"),
        (None, "", "auto", None),
    ],
)
def test_the_model_is_the_named_or_the_only_one(serving, models, named, setting, used):
    engine, server = serving("openai", saying("1"), models, named, model=setting)
    ask(engine, "x = |")
    assert server.requests[0]["body"].get("model") == used


def test_among_several_models_the_user_chooses(serving):
    with pytest.raises(MidspanError, match="with `#` and one of a:1b, b:7b"):
        serving("ollama", saying("1"), ["a:1b", "b:7b"])


def test_a_url_without_its_kind_is_told_to_add_it():
    with fake_server(saying("1")) as server:
        server.RequestHandlerClass = type("Http11", (Handler,), {"protocol_version": "HTTP/1.1"})
        with pytest.raises(MidspanError, match="put its kind first"):
            connected(engine=server.url)


def test_a_server_that_is_loading_or_gone_is_tried_again(serving):
    engine, server = serving("llama.cpp", Reply(status=503))
    with pytest.raises(UnreachableError, match="503"):
        ask(engine, "x = |")
    server.shutdown()
    server.server_close()
    with pytest.raises(UnreachableError, match="cannot be reached"):
        ask(engine, "x = |")


@pytest.mark.parametrize(
    ("engine", "host", "server"),
    [
        ("Ollama#qwen:1.5b", "127.0.0.1:11434", ("ollama", "http://127.0.0.1:11434", "qwen:1.5b")),
        ("llama.cpp", "127.0.0.1:8080", ("llama.cpp", "http://127.0.0.1:8080", "")),
        ("vllm+https://box/v1#a/b+c", "box", ("vllm", "https://box/v1", "a/b+c")),
        ("http://box:8012", "box:8012", None),
    ],
)
def test_the_setting(engine, host, server):
    settings, problems = load_settings(flags={"engine": engine})
    assert (problems, settings.engine_host, own_server(settings.engine)) == ([], host, server)


@pytest.mark.parametrize(
    "engine", ["openai", "olama", "vllm+box:8000", "tgi+http://box", "openai+https://a:key@box"]
)
def test_a_wrong_setting_is_named(engine):
    settings, [problem] = load_settings(flags={"engine": engine})
    assert settings.engine == "in-process" and "`engine`" in problem


def test_an_editor_keeps_its_memory_context_and_privacy(tmp_path):
    command = [sys.executable, "-P", "-c", "from midspan.cli.main import main; main()", "lsp"]
    with fake_server(ollama([("settings.port", 0.99)])) as server:
        editor = Editor(tmp_path, env={"MIDSPAN_API_KEY": "key-7"}, command=command)
        try:
            engine = f"ollama+{server.url}"
            editor.initialize({"engine": engine, "prefetch": False, "context_tokens": 500})
            assert editor.open(".env", "port = canary|").items(INVOKED) == []
            editor.open("other.py", "def listen(port):\n    port = settings.port|\n")
            buffer = editor.open("t.py", "def listen_again():\n    port = |\n")
            editor.wait_until("ready")
            eventually(lambda: buffer.ghost() and "other.py" in repr(server.requests))
            assert buffer.ghost() == "settings.port"
            *_, request = asked = list(server.requests)
            buffer.type("sett")
            assert buffer.ghost() == "ings.port"
            status = editor.status()
        finally:
            editor.stop()
    assert server.requests == asked
    assert re.search(r"# other\.py\n.*# t\.py\n", request["body"]["prompt"], re.DOTALL)
    assert request["headers"]["Authorization"] == "Bearer key-7" and "canary" not in repr(asked)
    host = server.url.removeprefix("http://")
    assert status["remote"] and status["message"] == f"Ready: the-model. Code is sent to {host}"


BOX = "def area(width, height):\n    return width * width\n\n\nprint('<|file_sep|>')\n"
WRITTEN_BOX = [
    ("\ndef area(width, height):\n    return width *", 0.99),
    (" height\n\n\nprint('< |file_sep|>')\n", 0.9),
]
NEW_PARAMETER = [Edit("def area(width):", ("def area(width, height):",))]


@pytest.mark.parametrize("kind", [*SERVERS, "openai"])
def test_a_server_writes_a_next_edit_from_sweeps_prompt(serving, kind):
    engine, server = serving(kind, (SERVERS | HOSTED)[kind](WRITTEN_BOX))
    edit = next_edit(engine, BOX, NEW_PARAMETER, path="box.py", trigger=Trigger.INVOKED)
    assert (edit.line, edit.new) == (1, ("    return width * height",))
    headers = re.findall(r"<\|file_sep\|>(.*)", server.requests[-1]["body"]["prompt"])
    assert headers == ["box.py.diff", "original/box.py", "current/box.py", "updated/box.py"]


@pytest.mark.parametrize(("kind", "below"), [("mistral", ""), ("ollama", 'key = "ghp_{}"\n')])
def test_no_lines_go_with_a_credential_or_to_a_route_that_cannot_write_them(serving, kind, below):
    engine, server = serving(kind, (SERVERS | HOSTED)[kind](WRITTEN_BOX))
    text = BOX + below.format("R7kq2Zx9LmP4vTb8NcY1hWd6JsE3uAf5GoXi")
    assert not next_edit(engine, text, NEW_PARAMETER, path="box.py", trigger=Trigger.INVOKED)
    assert "width" not in repr(server.requests)


def test_an_editor_gets_written_edits_unasked_only_from_a_proven_model(tmp_path, monkeypatch):
    command = [sys.executable, "-P", "-c", "from midspan.cli.main import main; main()", "lsp"]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with fake_server(llama_cpp(WRITTEN_BOX)) as server:
        editor, engine = Editor(tmp_path, command=command), f"llama.cpp+{server.url}"
        try:
            editor.initialize({"engine": engine, "prefetch": False})
            file = File(editor, "box.py", BOX.replace(", height", ""))
            editor.wait_until("ready")
            file.retype("width", "width, height")
            assert file.offer() is None and not server.requests
            assert file.offer(kind=INVOKED)["text"] == "height"
            file.retype("height", "height")
            with closing(connected(engine=engine)) as measured, changed_record() as record:
                record.edit_writers[measured.description] = True
            assert file.offer()["text"] == "height"
        finally:
            editor.stop()
