"""The default model finishes names that exist. `│` is the cursor."""

import re

import pytest

from midspan.core.completion import Request, Trigger
from midspan.core.project.at_once import with_hints
from tests.core.test_project import Project
from tests.core.test_resolver import FILES, PY

pytestmark = pytest.mark.weights

RIVALS = """
class Deadline: ...
class Sampling:
    max_tokens: int

def serve(req, table, slot, decode_manager, window_size):
    table.release(slot)
    approximately = read_texts(window_size)
    return req.max_tokens

def test_requests_are_served_in_order():
    \"\"\"Return the requests in order.\"\"\"
    engine = make_engine(canary=True)
    engine.submit("one")
    assert engine.drain() == ["one"]
"""
METER = "class Meter:\n    def __init__(self, window_s):\n        self.span = window_s\n\n\n"
LONGEST = '''def longest(requests: list[Request]) -> Request:
    """Return the request with the most remaining tokens."""
    │
'''


@pytest.fixture(scope="module")
def ask(tmp_path_factory, block_small):
    project = Project(tmp_path_factory.mktemp("names"), FILES | {"shop/rivals.py": RIVALS})

    def ask(marked, trigger):
        request = Request(*marked.split("│"), "python", trigger, deadline_s=600, path="app.py")
        hinted = with_hints(project.search, project.root / "app.py", request, has_context=False)
        return block_small.complete(hinted).text

    return ask


@pytest.mark.parametrize(
    ("marked", "right"),
    [
        (PY + "def f(req: Request):\n    return req.max_│", "device_len"),
        (PY + "def f(table: SlotTable, slot):\n    table.│", r"(free|größe)\b.*"),
        ("from pathlib import Path\n\ndef f(p: Path):\n    return p.read_│", r"text\(.*"),
        (METER + "meter = Meter(win│)", r"dow_s=.*"),
        (PY + "def f(page_size):\n    return Decoder(│", r"page_size.*"),
        ("from typing import De│", "(que|faultDict).*"),
        (PY + 'def f(decoder: Decoder):\n    decoder.run(phase="d│")', "ecode"),
    ],
)
def test_the_name_is_one_that_exists(ask, marked, right):
    assert re.fullmatch(right, invoked := ask(marked, Trigger.INVOKED))
    unasked = ask(marked, Trigger.AUTOMATIC)
    assert unasked != ")" and (invoked.startswith(unasked) or re.fullmatch(right, unasked))


@pytest.mark.parametrize(
    ("marked", "right"),
    [
        ("import pytest\n\ndef test_sum():\n    assert total == pytest.approx│", r"(\(.*)?"),
        ("from shop.core import Sche│", ""),
    ],
)
def test_no_name_is_made_up_unasked(ask, marked, right):
    assert re.fullmatch(right, ask(marked, Trigger.AUTOMATIC))


def test_the_code_below_chooses_between_a_modules_names_when_asked(ask):
    assert ask("from typing import De│\n\nwaiting: Deque[int]\n", Trigger.INVOKED) == "que"


def test_a_docstring_outweighs_project_text_that_starts_alike(ask):
    body = ask(PY + LONGEST, Trigger.INVOKED)
    assert "requests" in body and "engine" not in body


def test_a_docstring_gets_its_next_parameter_while_typing(ask):
    docstring = '"""Pad it.\n\n    Args:\n        text: It.\n        │\n    """'
    marked = f"def pad(text, fill_width):\n    {docstring}"
    assert ask(marked, Trigger.AUTOMATIC).startswith("fill_width")
