"""Each plugin's request as it sends it, and the reply as it reads it."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from midspan.core.completion import Completion, Cost, Request, Snippet, Trigger
from tests.lsp.editor import eventually
from tests.serve.scripted import TEXT

PREFIX, SUFFIX = "def add(a, b):\n    return ", "\n\nprint(add(1, 2))\n"
ASKED = Request(PREFIX, SUFFIX, "python", Trigger.INVOKED)
TIMINGS = [f"{a}_{b}" for a in ("prompt", "predicted") for b in ("n", "ms", "per_second")]
INFILL = {
    "input_prefix": "def add(a, b):\n",
    "prompt": "    return ",
    "input_suffix": SUFFIX,
    "input_extra": [],
    "n_predict": 128,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 250,
    "id_slot": 0,
    "stream": False,
    "cache_prompt": True,
    "top_k": 40,
    "samplers": ["top_k", "top_p", "infill"],
}
VIM_FIELDS = ["content", "truncated", "tokens_cached", *(f"timings/{name}" for name in TIMINGS)]
LLAMA_VIM = INFILL | {"n_indent": 4, "top_p": 0.9, "stop": [], "response_fields": VIM_FIELDS}
LLAMA_VSCODE = INFILL | {"n_cmpl": 3, "top_p": 0.99, "model": "", "temperature": 0, "lora": []}
FIM = {"model": "any", "prompt": PREFIX, "suffix": SUFFIX, "max_tokens": 56, "top_p": 0.9}


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    *blocks, rest = response.text.split("\n\n")
    assert rest == "" and all(b.startswith("data: ") and "\n" not in b for b in blocks)
    return [b[6:] if b == "data: [DONE]" else json.loads(b[6:]) for b in blocks]


def asked(server):
    return [request for request, _ in server.service.asked]


def test_llama_vim(server):
    response = server.post("/infill", LLAMA_VIM)
    assert f'"content":"{TEXT}"' in response.text and "\n" not in response.text
    assert list(response.json()) == VIM_FIELDS
    assert response.json()["timings/predicted_per_second"] == 250
    assert asked(server) == [ASKED]


def test_llama_vims_ring_comes_newest_first_and_without_secret_files(server):
    names = "old", "app/.env", "new", r"C:\Users\me\.ssh\config"
    ring = [{"filename": name, "text": f"# {name}\n", "time": [1, 2]} for name in names]
    server.post("/infill", LLAMA_VIM | {"input_extra": ring})
    assert asked(server)[0].snippets == (Snippet("new", "# new\n"), Snippet("old", "# old\n"))


def test_a_warm_up_never_reaches_the_engine(server):
    blank = dict.fromkeys(["input_prefix", "input_suffix", "prompt"], "")
    warm_up = INFILL | blank | {"n_predict": 0, "t_max_predict_ms": 1, "samplers": []}
    assert server.post("/infill", warm_up | {"response_fields": [""]}).json() == {}
    assert server.post("/infill", warm_up).json()["content"] == ""
    assert asked(server) == []


def test_llama_vscode(server):
    assert server.http.get("/health").json() == {"status": "ok"}
    reply = server.post("/infill", LLAMA_VSCODE).json()
    assert (reply["content"], reply["stop_type"], reply["truncated"]) == (TEXT, "eos", False)
    assert "n_ctx" in reply["generation_settings"] and set(reply["timings"]) == set(TIMINGS)
    assert asked(server) == [ASKED]


@pytest.mark.parametrize(
    ("route", "stream", "path"),
    [
        pytest.param("/v1/completions", False, ["text"], id="minuet openai_fim_compatible"),
        pytest.param("/v1/completions", True, ["text"], id="the same streamed, Continue inception"),
        pytest.param("/v1/fim/completions", False, ["message", "content"], id="minuet codestral"),
        pytest.param("/v1/fim/completions", True, ["delta", "content"], id="Continue mistral"),
        pytest.param("/v1/fim/completions", True, ["text"], id="minuet as for Mercury"),
        pytest.param("/beta/completions", True, ["text"], id="Continue deepseek"),
    ],
)
def test_clients_that_send_a_suffix(server, route, stream, path):
    body = FIM | {"stream": stream, "stop": None, "presence_penalty": 1.5, "temperature": 0}
    response = server.post(route, body, authorization="Bearer TERM")
    reply, *rest = events(response) if stream else [response.json()]
    assert rest == ["[DONE]"] * stream
    [found] = reply["choices"]
    for name in path:
        found = found[name]
    assert found == TEXT and asked(server) == [ASKED]


def test_continues_stand_in_for_a_blank_suffix(server):
    server.ask(PREFIX, suffix="<|endoftext|>")
    assert asked(server)[0].suffix == ""


@pytest.mark.parametrize(
    "template",
    [
        "<|fim_prefix|>{0}<|fim_suffix|>{1}<|fim_middle|>",
        "<fim_prefix>{0}<fim_suffix>{1}<fim_middle>",
        "<｜fim▁begin｜>{0}<｜fim▁hole｜>{1}<｜fim▁end｜>",
        "<PRE> {0} <SUF>{1} <MID>",
        "<fim_suffix>{1}<fim_prefix>{0}<fim_middle>",
        "<[fim-suffix]>{1}<[fim-prefix]>{0}<[fim-middle]>",
        "[SUFFIX]{1}[PREFIX]{0}",
    ],
)
def test_continue_templates_its_prompt_for_openai_and_llama_cpp(server, template):
    body = {"prompt": template.format(PREFIX, SUFFIX), "stream": True, "stop": ["<|endoftext|>"]}
    assert events(server.post("/v1/completions", body))[0]["choices"][0]["text"] == TEXT
    chunks = events(server.post("/completion", body | {"n_predict": 2048, "mirostat": None}))
    assert [(chunk["content"], chunk["stop"]) for chunk in chunks] == [(TEXT, False), ("", True)]
    assert asked(server) == [ASKED, ASKED]


def test_other_files_before_a_template_become_snippets(server):
    files = "<|repo_name|>r\n<|file_sep|>a.py\nA = 1\n<|file_sep|>b.py\nB = 2\n<|file_sep|>me.py\n"
    server.ask(files + "<|fim_prefix|>x<|fim_suffix|>y<|fim_middle|>")
    assert asked(server)[0].snippets == (Snippet("b.py", "B = 2\n"), Snippet("a.py", "A = 1\n"))
    assert (asked(server)[0].path, asked(server)[0].language) == ("me.py", "python")


def test_a_file_is_named_to_the_engine_unless_it_is_secret(server):
    for path, text in (("src\\lib.rs", TEXT), ("app\\.env", "")):
        reply = server.post("/v1/completions", {"segments": {"prefix": "x", "filepath": path}})
        assert reply.json()["choices"][0]["text"] == text
    assert [(each.path, each.language) for each in asked(server)] == [("src/lib.rs", "rust")]


@pytest.mark.parametrize(("stop", "lines"), [("\n", 1), (["x", "\n"], 1), (["\n\n"], 32)])
def test_a_client_that_stops_at_the_line_break_is_written_one_line(server, stop, lines):
    server.ask(stop=stop)
    assert asked(server)[0].max_lines == lines


def test_a_very_long_name_is_refused_on_every_route(server):
    name = "~" * 16_000 + "a"
    for route, body in (
        ("/infill", INFILL | {"input_extra": [{"filename": name, "text": "x"}]}),
        ("/v1/completions", {"segments": {"prefix": "x", "filepath": name}}),
        ("/completion", {"prompt": f"<file_sep>{name}\nx<fim_prefix><fim_suffix><fim_middle>"}),
    ):
        response = server.post(route, body)
        assert response.status_code == 400 and "name is over 1024" in response.text
    assert asked(server) == []


def test_code_that_only_mentions_markers_is_left_whole(server):
    code = 'OPENS, DIVIDES = "<fim_prefix>", "<fim_suffix>"\nCLOSES = '
    server.ask(code)
    assert (asked(server)[0].prefix, asked(server)[0].suffix) == (code, "")


def test_minuets_three_requests_are_one_and_name_the_language(server):
    prompt = "# language: python\n# indentation: use 4 spaces for a tab\n@wait"
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(server.ask, prompt) for _ in range(3)]
        jobs = server.server.gateway._jobs
        eventually(lambda: any(job.waiters == 3 for job in list(jobs)))
        server.service.release.set()
    assert [each.result().json()["choices"][0]["text"] for each in replies] == [TEXT] * 3
    assert [request.language for request in asked(server)] == ["python"]


def test_tabby(server):
    declarations = [{"filepath": "b.py", "body": "B = 2"}]
    segments = {"prefix": PREFIX, "suffix": SUFFIX, "declarations": declarations, "clipboard": None}
    reply = server.post("/v1/completions", {"language": "python", "segments": segments}).json()
    assert (reply["choices"], reply["mode"]) == ([{"index": 0, "text": TEXT}], "standard")
    [request] = asked(server)
    assert (request.prefix, request.suffix, request.language) == (PREFIX, SUFFIX, "python")
    assert request.snippets == (Snippet("b.py", "B = 2"),)
    event = {"type": "view", "completion_id": reply["id"], "choice_index": 0}
    assert server.post("/v1/events", event).status_code == 200
    assert server.http.get("/v1/health").json()["model"] == "scripted"


@pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI is retiring its own such models.
def test_the_real_openai_client(start):
    server = start(key="sesame")
    options = {"base_url": f"{server.url}/v1", "http_client": server.http, "max_retries": 0}
    client = openai.OpenAI(api_key="sesame", **options)
    [model] = client.models.list()
    arguments = {"model": model.id, "prompt": PREFIX, "suffix": SUFFIX}

    whole = client.completions.create(**arguments)
    assert (whole.model, whole.choices[0].text) == ("scripted", TEXT)
    assert (whole.choices[0].finish_reason, whole.usage.total_tokens) == ("stop", 45)
    stream = client.completions.create(**arguments, stream=True, stop=" b")
    assert "".join(chunk.choices[0].text for chunk in stream) == "a +"
    with pytest.raises(openai.BadRequestError, match="`logprobs`"):
        client.completions.create(**arguments, logprobs=3)
    with pytest.raises(openai.NotFoundError, match="only completes code"):
        client.chat.completions.create(model=model.id, messages=[])
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(api_key="wrong", **options).completions.create(**arguments)


@pytest.mark.parametrize(
    ("fields", "content", "stop_type", "word"),
    [
        ({}, "go()\n    if x:\n\n    y\n  z", "eos", ""),
        ({"stop": ["y", "", "\n\n"]}, "go()\n    if x:", "word", "\n\n"),
        ({"n_indent": 4}, "go()\n    if x:\n\n    y", "eos", ""),
        ({"n_indent": 5}, "go()", "eos", ""),
        ({"n_predict": 2}, "go()", "limit", ""),
        ({"n_predict": 12}, "go()\n    if x:\n\n    y\n  z", "eos", ""),
        ({"n_predict": 2, "stop": ["z"]}, "go()", "limit", ""),
    ],
)
def test_limits_cut_the_answer(server, fields, content, stop_type, word):
    server.service.answer = Completion("go()\n    if x:\n\n    y\n  z", cost=Cost(tokens=12))
    reply = server.post("/infill", INFILL | fields).json()
    assert (reply["content"], reply["stop_type"]) == (content, stop_type)
    assert reply["stopping_word"] == word


@pytest.mark.parametrize("text", ["", 'é🚀 "\\ \u2028', "a\n\ndata: [DONE]\n\n"])
def test_any_answer_survives_a_stream(server, text):
    server.service.answer = Completion(text)
    chunk, done = events(server.ask(stream=True))
    assert (chunk["choices"][0]["text"], done) == (text, "[DONE]")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"n": 2}, "`n`"),
        ({"echo": True}, "`echo`"),
        ({"grammar": "root ::= x"}, "`grammar`"),
        ({"logit_bias": {"5": 1}}, "`logit_bias`"),
        ({"prompt": ["a", "b"]}, "prompt"),
        ({"prompt": [1, 2]}, "prompt"),
        ({"prompt": None}, "prompt"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"segments": {"prefix": ""}, "mode": "next_edit_suggestion"}, "`mode`"),
    ],
)
def test_what_cannot_be_honoured_is_named(server, fields, named):
    response = server.post("/v1/completions", FIM | fields)
    assert response.status_code == 400 and named in response.json()["error"]["message"]
    assert asked(server) == []


@pytest.mark.parametrize(
    ("content", "prefix"),
    [(b'{"prompt":"caf\xe9"}', "caf\ufffd"), (rb'{"prompt":"cut \ud83d"}', "cut \ud83d")],
)
def test_broken_text_still_gets_an_answer(server, content, prefix):
    assert server.http.post("/completion", content=content).json()["content"] == TEXT
    assert asked(server)[0].prefix == prefix


def test_an_idle_plugins_last_request_is_prefilled(server):
    server.ask("first", user="rester")
    server.ask("second", user="rester")
    prepared = eventually(lambda: [r for r, who in server.service.prepared if "rester" in who])
    assert [request.prefix for request in prepared] == ["second"]
