"""The default model's own answers to the inputs that it used to get wrong."""

import json
import re

import pytest

from midspan.core.completion import Trigger
from tests.engine.text import faults
from tests.engine.text.faults import JS, MD, SH, request_at

pytestmark = [pytest.mark.weights, pytest.mark.parametrize("trigger", ["automatic", "invoked"])]

# Each is a language, a source, and a pattern that no suggestion may hold.
FAULTS = {
    "name tag": ("python", faults.AUTHOR, r"<[A-Z]|<$"),
    "key tag": (JS, faults.API_KEY, r"<[A-Z]|<$"),
    "second field": ("java", faults.FIELDS, r"(int|String) (x|y|label);"),
    "second import": ("python", faults.IMPORTS, r"^(json|os|sys)$"),
    "second key": ("json", faults.PACKAGE, r'"(name|private|version)"'),
    "done": (SH, faults.LOOP, r"(?m)^\s*done\b"),
    "fi": (SH, faults.CONDITION, r"(?m)^\s*fi\b"),
    "end of an equation": ("latex", faults.EQUATION, r"\\end\{equation"),
    "bold": (MD, faults.BOLD, r"\*\*"),
    "table cell": (MD, faults.TABLE, r"\|"),
    "after main": ("python", faults.MAIN, r"__name__"),
    "after a page": ("html", faults.PAGE, r"`|</html"),
    "indentation": ("c", faults.TABS, r"^\s"),
}


@pytest.mark.parametrize(("language", "source", "fault"), FAULTS.values(), ids=FAULTS)
def test_no_suggestion_has_the_fault(block_small, trigger, language, source, fault):
    completion = block_small.complete(request_at(source, language, Trigger(trigger)))
    assert not [
        text for text in (completion.text, *completion.alternatives) if re.search(fault, text)
    ]


def test_json_stays_valid(block_small, trigger):
    text = block_small.complete(request_at(faults.DAYS, "json", Trigger(trigger))).text
    assert json.loads(faults.DAYS.replace("│", text))[2] == "Wednesday"
