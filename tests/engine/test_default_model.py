"""The default model, on real weights. `|` is the cursor."""

import subprocess
import sys
from dataclasses import replace
from threading import Event

import pytest

from midspan.core.completion import Trigger
from midspan.core.project.at_once import index_now, with_hints
from midspan.core.project.indexer import Limits
from midspan.core.schema import Settings
from midspan.engine import load
from midspan.engine.decoding.branching import Search
from midspan.engine.decoding.writer import Drafting
from midspan.engine.runner.backend_config import NATIVE
from tests.engine.tiny import ask, request_at

pytestmark = pytest.mark.weights

TOTAL = (
    "def total(values):\n    result = 0\n    for |\n        result += value\n    return result\n"
)
PRODUCT = (
    "def total(xs):\n\tresult = 0\n\tfor x in xs:\n\t\tresult += x\n\treturn result\n\n\n"
    "def product(xs):\n\t|\n"
)


def test_it_runs_on_the_native_pass_without_a_complaint(block_small):
    assert (block_small.config, block_small.problems) == (NATIVE, [])


@pytest.mark.parametrize("preset", ["block-small", "block-medium"])
def test_masks_alone_save_passes(preset):
    pipeline = load(preset, device="cpu").pipeline
    decoder = replace(pipeline.decoder, search=Search())
    source = "function sum(xs) {\n  let total = 0;\n  for (|\n    total += xs[i];\n  }\n}\n"

    def with_drafts(drafting):
        cold = replace(decoder, drafting=drafting, keeps_cache=False)
        return ask(replace(pipeline, decoder=cold), source, "javascript")

    plain = with_drafts(Drafting(False, False))
    drafted = with_drafts(Drafting(uses_lookups=False, row_cost=0.05))
    assert drafted.text == plain.text
    assert drafted.cost.passes < 0.8 * plain.cost.passes


def test_the_plain_suggestion_comes_unasked(block_small):
    assert ask(block_small, TOTAL, trigger=Trigger.AUTOMATIC).text == "value in values:"


def test_the_suffix_decides(block_small):
    source = (
        "def total(values):\n    result = 0\n    for |\n        result += x\n    return result\n"
    )
    assert ask(block_small, source).text == "x in values:"


@pytest.mark.parametrize(
    ("language", "source", "start"),
    [
        ("java", "imp|", "ort java"),
        ("rust", "use s|", "td::"),
        ("python", "import collec|", "tions"),
        ("makefile", "clean:\n|", "\trm "),
    ],
)
@pytest.mark.parametrize("path", ["", "Untitled-1"])
def test_an_untitled_buffer_gets_its_own_language(block_small, language, source, start, path):
    assert ask(block_small, source, language, path=path).text.startswith(start)


def test_tabs_get_the_body_that_spaces_do(block_small):
    in_tabs, in_spaces = (ask(block_small, text).text for text in (PRODUCT, PRODUCT.expandtabs(4)))
    assert in_tabs.count("\n\t") == 3
    assert in_tabs.expandtabs(4) == in_spaces
    assert ask(block_small, PRODUCT, max_lines=1).text == in_tabs.partition("\n")[0]


def test_a_cancelled_prefill_is_not_lost(block_small):
    request = request_at(
        "".join(f"width_{n} = {n}\n" for n in range(80)) + "wid|", language="python"
    )
    runner, cancel = block_small.pipeline.decoder.runner, Event()
    runner.cache.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "_before_pass", cancel.set)
        assert "cancelled" in block_small.complete(request, cancel).reason
    rest = block_small.complete(replace(request, trigger=Trigger.PREPARE)).cost.context_rows
    runner.cache.clear()
    whole = block_small.complete(replace(request, trigger=Trigger.PREPARE)).cost.context_rows
    assert rest == whole - runner.chunk_rows > 0


def test_it_answers_without_importing_torch(block_small):
    script = (
        "import sys; from midspan.engine import Request, load;"
        "print(load(device='cpu').complete(Request('import collec')).text, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    assert output.split() == ["tions", "False"]


def test_a_temperature_still_heals_the_token_that_the_cursor_cut():
    engine = load("block-small", device="cpu", temperature=0.01)
    assert ask(engine, "import os\nimport collec|").text.startswith("tions")


def test_it_takes_names_from_the_project_and_from_far_above(block_small, tmp_path):
    (tmp_path / "billing.py").write_text("def compute_invoice_total(lines):\n    return 0\n")

    def typed(source):
        (tmp_path / "app.py").write_text(source.replace("|", ""))
        search = index_now(tmp_path, Settings(), Limits())
        fields = {"trigger": Trigger.AUTOMATIC, "deadline_s": 600, "wants_prompt": True}
        request = request_at(source, language="python", path="app.py", **fields)
        return block_small.complete(with_hints(search, tmp_path / "app.py", request, False))

    assert typed("from billing import |").text.startswith("compute_invoice_total")
    methods = "".join(f"    def step_{n}(self):\n        return {n}\n\n" for n in range(99))
    header = "class App:\n    def handle_user_exception(self, e):\n        raise e\n\n"
    far = typed(f"{header}{methods}    def run(self, e):\n        return self.handle_user_e|\n")
    assert far.text.startswith("xception")
    assert far.prompt.startswith("# app.py\n") and far.prompt.endswith("_user_e<|cursor|>")
    assert "class App" not in far.prompt
