"""The examples of docs/serve.md get the replies that it shows."""

import json
import re
from pathlib import Path

import pytest

from midspan.cli.completers import MIDSPAN
from tests.serve.running import InProcess

PAGE = (Path(__file__).parents[2] / "docs/serve.md").read_text(encoding="utf-8")
EXAMPLE = re.compile(r"^\$ curl localhost:8012(\S+) -d '([^']*)'\n(.+)$", re.MULTILINE)


def as_far_as(shown, reply):
    """`reply` without the fields that `shown` leaves out."""
    match shown, reply:
        case dict(), dict():
            return {name: as_far_as(shown[name], reply[name]) for name in shown if name in reply}
        case [first], list():
            return [as_far_as(first, each) for each in reply]
    return reply


@pytest.mark.weights
def test_each_example_gets_the_reply_that_is_shown(tmp_path):
    examples = EXAMPLE.findall(PAGE)
    assert len(examples) == PAGE.count("curl ") > 0
    server = InProcess(tmp_path, "--device=cpu", command=MIDSPAN)
    try:
        for route, body, shown in examples:
            reply = server.http.post(route, content=body).json()
            assert as_far_as(json.loads(shown), reply) == json.loads(shown)
    finally:
        server.stop()
