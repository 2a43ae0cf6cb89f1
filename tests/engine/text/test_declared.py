"""Whatever the model, an automatic answer ends before a name that is known not to exist."""

import pytest

from midspan.core.completion import Hints, Resolution, Trigger
from midspan.engine.decoding.chooser import Candidate, Chooser
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors
from tests.engine.text.scripts import decode, request_at

MEMBERS = Resolution({"max_device_len": "", "free": "("}, is_complete=True)
KEYWORDS = Resolution({"window_s": "="}, is_complete=True, are_keywords=True)


def shown(source, script, resolutions, trigger=Trigger.AUTOMATIC):
    request = request_at(source, "python", trigger, hints=Hints(resolutions=resolutions))
    return decode(request, script)[0].text


@pytest.mark.parametrize(
    ("source", "script", "resolutions", "text"),
    [
        ("x = req.max_|", "tokens + 1", {"": MEMBERS}, ""),
        ("x = req.max_|", "device_len + 1", {"": MEMBERS}, "device_len + 1"),
        ("x = req.max_|", "tokens", {"": Resolution(MEMBERS.names)}, "tokens"),
        ("x = |", "table.release(slot)", {"table.": MEMBERS}, "table."),
        ("Meter(win|)", "dow_size=3", {"": KEYWORDS}, ""),
        ("Meter(win|)", "dow_size == 3", {"": KEYWORDS}, "dow_size == 3"),
        ("# Unlike req.max_|", "tokens here", {"": MEMBERS}, "tokens here"),
    ],
)
def test_what_is_shown_unasked(source, script, resolutions, text):
    assert shown(source, script, resolutions) == text
    assert shown(source, script, resolutions, Trigger.INVOKED) == script


@pytest.mark.parametrize(("equals", "text"), [(0.8, "dow_s=0"), (0.3, "dow_s")])
def test_a_keyword_keeps_its_sign_though_no_single_value_is_likely(equals, text):
    request = request_at("Meter(win|)", "python", Trigger.INVOKED)
    bare = Candidate((b"dow_s", b")"), (0.9, 1 - equals), True)
    with_value = Candidate((b"dow_s", b"=", b"0", b")"), (0.9, equals, 0.1, 1.0), True)
    found = Chooser(request, gap_for(request, count_errors)).choose([bare, with_value])
    assert found.text == text and {text, *found.alternatives} == {"dow_s", "dow_s=0"}
