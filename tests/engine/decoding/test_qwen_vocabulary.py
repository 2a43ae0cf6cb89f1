"""Filling in the middle in Qwen's real vocabulary, where line breaks share tokens with code."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from midspan.core.completion import Hints, Request, Snippet, Trigger
from midspan.core.insertion_rules import TAKES_TAB
from midspan.engine.decoding.branching import Effort, Search
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.prompts import LAYOUTS
from midspan.engine.decoding.writer import Drafting
from midspan.engine.loading.causal import CPU_CHUNK_ROWS, GPU_CHUNK_ROWS
from midspan.engine.text.syntax import count_errors
from tests.editors.rig import TOOLS
from tests.engine.decoding.scripted_qwen import (
    TRIGGERS,
    ScriptedBackend,
    holes,
    misses,
    pipeline_for,
    qwen_checkpoint,
)

ABOVE = "".join(f"def get_{n}(path):\n    return open(path).read({n})\n\n\n" for n in range(9))


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return qwen_checkpoint(tmp_path_factory.mktemp("qwen"))


def pipeline_with(qwen, odds_after, **options):
    """`odds_after` has {a token: its probability} for each text that the model may be at."""

    def script(prefix, suffix, middle):
        ends = [end for end in odds_after if (prefix + middle).endswith(end.encode())]
        odds = odds_after[max(ends, key=len)] if ends else {"": 1.0}
        return {token.encode(): probability for token, probability in odds.items()}

    return pipeline_for(ScriptedBackend(qwen, script), qwen, **options)


def shown(pipeline, source, trigger, language="python", **options):
    request = Request(*source.split("|"), language, trigger=trigger, deadline_s=600, **options)
    return pipeline.complete(request)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_that_knows_real_files_gives_them_back(qwen, layout):
    """In Python, Lua and C, from files that do not change with this project."""
    neovim = TOOLS / "nvim-0.11"
    folders = [Path(asyncio.__file__).parent, neovim / "share/nvim/runtime/lua/vim/lsp"]
    folders.append(neovim / "include/uv")
    missed = [
        one for one in misses(qwen, layout, holes(folders, 54)) if one[-1].reason != TAKES_TAB
    ]
    assert len(missed) <= 4, missed


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_doubt_about_the_line_break_is_no_doubt_about_the_code(qwen, trigger):
    odds = {
        "data =": {" load": 0.99},
        " load": {"(path": 0.99},
        "(path": {",": 0.3, ")": 0.2, ")\n": 0.25, ")\n\n": 0.25},
    }
    source = f"{ABOVE}data = |\nprint(data)\n"
    found = shown(pipeline_with(qwen, odds), source, trigger, eagerness=0.65)
    assert found.text == "load(path)" and found.confidence == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(("trigger", "text"), [(Trigger.INVOKED, "});"), (Trigger.AUTOMATIC, "")])
def test_a_blank_line_may_be_one_token_that_also_ends_it(qwen, trigger, text):
    """Unasked, punctuation alone leaves Tab to indent. The unlikely line is not shown either."""
    odds = {"run();\n": {"   ": 1.0}, "run();\n   ": {" });\n": 0.9, " stop": 0.1}}
    source = "function f() {\n    it(() => {\n        run();\n    |\n}\n"
    assert shown(pipeline_with(qwen, odds), source, trigger, "javascript").text == text


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_the_space_before_a_closer_is_kept(qwen, trigger):
    odds = {"import {": {" Column": 1.0}, " Column": {" ": 1.0}}
    source = "import { Col|} from 'ui';\n"
    assert shown(pipeline_with(qwen, odds), source, trigger, "typescript").text == "umn "


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_no_line_of_the_file_overrules_the_model(qwen, trigger):
    odds = {"side =": {" right": 0.95, " left": 0.01}, " right": {"\n": 1}, " left": {"\n": 1}}
    source = "side = left\n" * 5 + ABOVE * 20 + "side = |\n"
    assert shown(pipeline_with(qwen, odds), source, trigger).text == "right"


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_key_reads_no_second_prompt_and_a_bracket_no_suffix(qwen, trigger):
    odds = {end: {"x": 0.5, "y": 0.4} for end in ("load", "(", "[", '"')} | {"x": {"\n": 1}}
    pipeline = pipeline_with(qwen, odds)
    lines = ["data = loa|", "data = load|", "data = load(|)", "data = load([|])", 'load(["|"])']
    first, *later = (shown(pipeline, f"{ABOVE}{line}\n{ABOVE}", trigger) for line in lines)
    assert 200 < first.cost.context_rows < 300
    assert max(one.cost.context_rows for one in later) <= 3


def prompt_tokens(pipeline, request):
    return pipeline.decoder.read(pipeline.task(request))[1]


def test_no_marker_cuts_a_token_in_two(qwen):
    vocabulary = qwen.vocabulary
    above, typed, below = "if (a) {\n\n", "    one();\n    two();\n    three", "    four();\n}\n"
    request = Request(above + typed, f"\n{below}", "c")
    tokens = prompt_tokens(pipeline_with(qwen, {}), request)
    prefix, suffix, middle = (
        tokens.index(vocabulary.special_ids[f"<|fim_{name}|>"])
        for name in ("prefix", "suffix", "middle")
    )
    in_order = [*tokens[prefix + 1 : suffix], *tokens[middle + 1 :]]
    assert in_order == vocabulary.encode(above + typed)
    assert vocabulary.spell(tokens[suffix + 1 : middle]).decode() == below


@pytest.mark.parametrize(
    ("chunk_rows", "file_tokens", "files"), [(CPU_CHUNK_ROWS, 1024, 1), (GPU_CHUNK_ROWS, 3072, 6)]
)
def test_a_card_reads_thousands_of_tokens_of_the_file_and_the_project(
    qwen, chunk_rows, file_tokens, files
):
    pipeline, ids = pipeline_with(qwen, {}, chunk_rows=chunk_rows), qwen.vocabulary.special_ids
    context = tuple(Snippet(f"{n}.py", (ABOVE * 3)[:1100]) for n in range(9))
    above = "".join(f"value_{n} = {n}\n" for n in range(900))
    request = Request(above, "\n", "python", trigger=Trigger.PREPARE, hints=Hints(context=context))
    pipeline.complete(request)
    tokens = prompt_tokens(pipeline, replace(request, prefix=f"{above}x", hints=Hints()))
    assert tokens.count(ids["<|file_sep|>"]) == files + 1
    assert len(tokens) - tokens.index(ids["<|fim_prefix|>"]) == pytest.approx(file_tokens, abs=20)


def test_lines_are_tokenised_as_the_whole_text_is(qwen):
    text = Path(__file__).read_text() + "a {\n\n  \n\tb;\r\n\r\n  é汉 \n  1\n\n\n  "
    assert list(qwen.vocabulary.encode_lines(text, "")) == qwen.vocabulary.encode(text)


@pytest.mark.parametrize(("sure", "most_tokens"), [(0.5, 9), (1.0, 30)])
def test_a_line_stops_once_a_whole_one_is_far_likelier(qwen, sure, most_tokens):
    """The greedy line is a long one, each of whose tokens has the probability `sure`."""
    asked = set()

    def script(prefix, suffix, middle):
        if b"=" not in middle:
            return {b" =": 1.0}
        asked.add(written := middle.partition(b"=")[2])
        if written.startswith(b" a") and written.count(b" a") < 25:
            return {b" a": sure}
        return {b"\n": 1.0} if written else {b" a": 0.5, b" b": 0.4}

    decoder = pipeline_for(ScriptedBackend(qwen, script), qwen).decoder
    search = Search(invoked=Effort(rivals=1, rival_odds=0.5, least_odds=0.1))
    decoder = replace(decoder, search=search, drafting=Drafting(uses_lookups=False))
    found = shown(Pipeline(decoder, count_errors), f"{ABOVE}x =|\n", Trigger.INVOKED, "plaintext")
    assert found.text.startswith(" a a" if sure == 1 else " b")
    assert most_tokens - 4 < len(asked) <= most_tokens
