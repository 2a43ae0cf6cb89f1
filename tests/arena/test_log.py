import json
import random
import shutil
import subprocess
import sys
from itertools import islice

import pytest

from midspan.arena.events import Unreadable, Vote
from midspan.arena.log import EventLog
from midspan.arena.reading import read_events
from tests.arena.made_up import made_up_events

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and limits")

WRITER = """
import itertools, os, pathlib, sys
from midspan.arena.events import Vote
from midspan.arena.log import EventLog
log = EventLog(pathlib.Path(sys.argv[1]), rotate_bytes=50_000)
sys.stdin.readline()
for n in itertools.count():
    log.write(Vote(pair=f"{sys.argv[2]}-{n}", top="a", bottom="b", slot=0, prefix="x" * (n % 9000)))
    os.write(1, b"%d\\n" % n)
"""


def vote(number, **fields):
    return Vote(pair=str(number), top="a", bottom="b", slot=0, **fields)


def test_rotation_drops_nothing(tmp_path):
    events = list(islice(made_up_events(), 300))
    log = EventLog(tmp_path, rotate_bytes=4000)
    for event in events:
        log.write(event)
    sizes = [file.stat().st_size for file in tmp_path.iterdir()]
    assert len(sizes) > 5
    assert max(sizes) <= 4000
    assert sorted(read_events([tmp_path]), key=repr) == sorted(events, key=repr)


@posix_only
def test_only_the_user_can_read_it(tmp_path):
    EventLog(tmp_path / "arena").write(vote(1))
    [file] = (tmp_path / "arena").iterdir()
    assert (file.stat().st_mode | file.parent.stat().st_mode) & 0o077 == 0


def test_four_writers_killed_at_random_lose_no_completed_line(tmp_path):
    rng = random.Random(0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = {
        name: subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name], **pipes)
        for name in "wxyz"
    }
    for writer in writers.values():
        writer.stdin.close()
    completed = set()
    for name, writer in writers.items():
        with writer:
            numbers = [writer.stdout.readline() for _ in range(rng.randrange(50, 500))]
            writer.kill()
            completed |= {f"{name}-{int(n)}" for n in numbers + writer.stdout.readlines()}
    items = list(read_events([tmp_path]))
    assert completed <= {item.pair for item in items if isinstance(item, Vote)}
    assert sum(isinstance(item, Unreadable) for item in items) <= len(writers)


@posix_only
def test_a_full_disk_costs_only_the_lines_that_did_not_fit(tmp_path):
    script = """
import pathlib, resource, sys
from midspan.arena.events import Vote
from midspan.arena.log import EventLog
log = EventLog(pathlib.Path(sys.argv[1]))
_, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
for number, limit in enumerate([hard, 150, 150, hard]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
    log.write(Vote(pair=str(number), top="a", bottom="b", slot=0))
    print(bool(log.problem))
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True)
    assert run.stdout.split() == [b"False", b"True", b"True", b"False"]
    first, cut, last = read_events([tmp_path])
    assert (first.pair, cut.line, last.pair) == ("0", 2, "3")


def test_a_folder_that_cannot_be_made_breaks_nothing(tmp_path):
    (tmp_path / "file").touch()
    log = EventLog(tmp_path / "file" / "arena")
    log.write(vote(1))
    assert "cannot be written" in log.problem


def test_the_log_may_be_deleted_while_it_is_written(tmp_path):
    log = EventLog(tmp_path / "arena")
    log.write(vote(1))
    shutil.rmtree(tmp_path / "arena")
    log.write(vote(2))
    assert list(read_events([tmp_path / "arena"])) == [vote(2)]


def test_any_text_stays_on_one_line_of_valid_json(tmp_path):
    EventLog(tmp_path).write(vote(1, prefix="a\r\n\u2028\0é\ud800"))
    [file] = tmp_path.iterdir()
    [line] = file.read_text().splitlines()
    assert json.loads(line)["prefix"] == "a\r\n\u2028\0é?"
