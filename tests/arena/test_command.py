import csv
import io
import json
import shutil
from itertools import islice
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from midspan.arena.events import ArmAnswer, Reaction, Vote
from midspan.arena.log import EventLog
from midspan.cli import arena
from midspan.core.errors import MidspanError
from tests.arena.made_up import made_up_events

HOSTILE = "<script>document.title='run'</script>[red]\x1b[2J{{ 7*7 }}"


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arena, "log_folder", lambda: tmp_path / "log")

    def write(*events):
        writer = EventLog(tmp_path / "log")
        for event in events:
            writer.write(event)

    return write


def run(*arguments):
    return CliRunner().invoke(
        arena.command, arguments, catch_exceptions=False, standalone_mode=False
    )


def report(*files):
    return json.loads(run("report", *files, "--json").stdout)


def test_with_no_log_it_says_how_to_begin(log):
    assert "Nothing is logged yet" in run("report").stdout
    assert (report()["votes"], report()["first_slot_win_rate"]) == (0, None)
    assert "Nothing is logged yet" in run("report", "--html").stdout


def test_usage_by_arm_and_language(log):
    def about(number, language="go"):
        return {"id": str(number), "mode": "blind", "arm": "a", "language": language}

    log(
        ArmAnswer(**about(1), probability=0.5, result="text", latency_ms=100),
        Reaction(**about(1), event="shown"),
        Reaction(**about(1), event="accepted", chars=20),
        Reaction(**about(1), event="kept", chars=15, accepted_chars=20),
        ArmAnswer(**about(2), probability=0.5, result="text", latency_ms=300),
        Reaction(**about(2), event="partly_accepted", chars=4),
        ArmAnswer(**about(3), probability=0.5, result="text", latency_ms=0, cache_hit=True),
        ArmAnswer(**about(4, "c"), probability=0.5, result="timeout", latency_ms=5000),
    )
    total, c, go = report()["usage"]
    assert (total["language"], c["language"], go["language"]) == (None, "c", "go")
    assert total["acceptance"] == pytest.approx({"value": 0.5, "low": 0.15, "high": 0.85}, abs=0.01)
    assert (total["accepted_chars"], total["kept_chars"], total["kept_share"]) == (24, 15, 0.75)
    assert (total["latency_p50_ms"], total["cache_hits"]) == (200, 1)
    assert (c["failures"]["timeout"], c["latency_p50_ms"], go["requests"]) == (1, None, 3)
    assert "not enough votes yet" in run("report").stdout


def test_the_log_of_the_first_release_stays_readable():
    result = report(str(Path(__file__).with_name("log-v1.jsonl")))
    counts = ("events", "unreadable", "votes", "equal_pairs", "first_slot_win_rate")
    assert [result[key] for key in counts] == [48, 0, 3, 1, 2 / 3]
    assert [(each["arm"], each["wins"]) for each in result["ratings"]] == [("b", 2), ("a", 1)]
    columns = ("mode", "arm", "requests", "cache_hits", "accepted", "dismissed", "kept_chars")
    assert [[row[key] for key in columns] for row in result["usage"] if not row["language"]] == [
        ["blind", "a", 2, 1, 1, 1, 0],
        ["blind", "b", 1, 0, 0, 0, 3],
        ["pair", "a", 6, 0, 2, 3, 13],
        ["pair", "b", 6, 0, 3, 1, 24],
    ]


def test_the_export_ranks_as_the_log_does(log):
    log(*islice(made_up_events(), 2000))
    run("export", "-o", "votes.csv")
    from_log, from_csv = report(), report("votes.csv")
    assert from_log["votes"] > 100
    for key in ("votes", "first_slot_win_rate", "ratings", "comparisons"):
        assert from_csv[key] == from_log[key]


def test_a_spreadsheet_runs_nothing_from_the_export(log):
    code = {"prefix": "@cache", "suffix": "\t+1", "top_text": " -x", "bottom_text": "x = 1"}
    log(Vote(top="=1+1", bottom="b", slot=1, **code))
    _, row = csv.reader(io.StringIO(run("export").stdout))
    assert row == ["'@cache", "'\t+1", "'=1+1", "b", "1", "' -x", "x = 1"]


def test_unreadable_rows_are_counted_and_named_everywhere(log, tmp_path):
    (tmp_path / "v.csv").write_text("model_a,model_b,acceptedIndex\na,b,0\na,b,7\nb,a,1\nb,a,0\n")
    result = report("v.csv")
    assert (result["votes"], result["first_slot_win_rate"], result["unreadable"]) == (3, 2 / 3, 1)
    for arguments in (["report", "v.csv"], ["report", "v.csv", "--html"], ["export", "v.csv"]):
        assert "v.csv, line 3: acceptedIndex is not 0 or 1" in run(*arguments).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "missing.csv"], "no such file"),
        (["report", "v.csv"], "no row is readable"),
        (["report", "--html", "v.csv"], "should end in .html"),
        (["export", "v.csv", "-o", "v.csv"], "one of the inputs"),
        (["export", "v.csv", "other.txt", "-o", "old.csv"], "neither an arena log"),
        (["export", "v.csv", "-o", "missing/new.csv"], "cannot write"),
    ],
)
def test_a_mistake_gets_one_line_and_harms_no_file(log, tmp_path, arguments, message):
    files = {"v.csv": "model_a,model_b,acceptedIndex\na,b,7\n", "old.csv": "old", "other.txt": "x"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises((MidspanError, click.UsageError), match=message):
        run(*arguments)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_name_stays_text_in_the_terminal(log):
    log(Vote(top=HOSTILE, bottom="b", slot=0))
    assert "[red]\\x1b[2J" in run("report").stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(log, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    log(*islice(made_up_events(), 3000), Vote(top=HOSTILE, bottom="base", slot=0))
    run("report", "--html", "page.html")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert (page.title(), len(requests)) == ("midspan arena", 1)
        assert "<script>document.title='run'</script>" in page.inner_text("figure")
        assert "{{ 7*7 }}" in page.inner_text("figure")
        for width in (1200, 380):
            page.set_viewport_size({"width": width, "height": 800})
            dots = page.locator("figure").first.locator("circle").all()
            from_best_to_worst = [dot.bounding_box()["x"] for dot in dots]
            assert len(dots) == 4
            assert from_best_to_worst == sorted(set(from_best_to_worst), reverse=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
