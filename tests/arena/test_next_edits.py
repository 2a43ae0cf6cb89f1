from pathlib import Path

from midspan.arena import wording
from midspan.arena.contest import Arm, Contest
from midspan.arena.reading import read_events
from midspan.arena.report import build_report
from midspan.core.completion import Request
from midspan.core.edits.question import EditQuestion


def test_they_are_counted_apart_from_completions():
    report = build_report(read_events([Path(__file__).with_name("next-edit-v1.jsonl")]))
    assert (report.events, report.unreadable, report.usage) == (3, 0, ())
    assert report.as_json()["next_edits"]["base"] == {"passed": 1}
    assert wording.next_edits(report)[1] == "ours offered 2 next edits: 1 made, 1 dismissed."


def test_another_tools_server_is_never_asked_for_one():
    contest = Contest("blind", [Arm("server", completer=None, timeout_s=1, rewrites=False)])
    answer = contest.complete(Request("", next_edit=EditQuestion((), ())))
    contest.close()
    assert answer.reason == "no arm offers next edits"
