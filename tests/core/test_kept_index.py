"""The index as a cache: shared by windows, kept between starts, and never trusted unchecked."""

import os
import random
import string
import time
from pathlib import Path

import psutil
import pytest

from midspan.core.privacy import Privacy
from midspan.core.project import background, cache, indexer
from midspan.core.project.background import Background
from midspan.core.project.cursor import Cursor
from midspan.core.project.index import Index
from midspan.core.project.indexer import Indexer, Limits
from midspan.core.project.messages import Orders, Rules, Saved
from midspan.core.project.search import Search
from midspan.core.project.store import Store


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(background, "lower_priority", lambda: None)
    (tmp_path / "shop").mkdir()
    for name in ("ann", "bob"):
        (tmp_path / "shop" / f"{name}.py").write_text(f"mark_{name} = 1\n")
    return tmp_path / "shop"


class Window:
    """The indexing process's loop, a step at a time, and the search that its reports would feed."""

    def __init__(self, root, **settings):
        self.root, self.privacy, self.reports = root, Privacy([root]), [Saved()]
        self.privacy.take_editor_settings(settings)
        self.background = Background(root, self.reports.append)
        self.background._follow(Orders(rules=Rules((root,), frozenset(), settings)))

    @property
    def report(self):
        return self.reports[-1]

    def step(self):
        self.background._work()
        return self.background._sweep

    def sweep(self):
        self.background._start_sweep()
        while self.step():
            pass
        return self

    def names(self):
        database = self.report.database
        store = Store(database, is_read_only=True) if database else None
        search = Search(Index(store, self.privacy, self.root))
        cursor = Cursor.at(str(self.root / "main.py"), "python", "mark_", "")
        return {name.removeprefix("mark_") for name, _ in search.hints(cursor).names}


def is_on_disk(marker):
    files = filter(Path.is_file, cache.cache_folder().rglob("*"))
    return any(marker in path.read_bytes() for path in files)


def test_a_second_window_reads_no_file_again(root, monkeypatch):
    Window(root).sweep()
    monkeypatch.delattr(indexer, "hand_written_text")
    assert Window(root).sweep().names() == {"ann", "bob"}


@pytest.mark.parametrize(
    ("name", "text"), [(".gitignore", "ann.py"), (".midspanignore", "ann.py"), ("ann.py", "a = 1")]
)
def test_what_changed_between_starts_is_at_no_step_used(root, name, text):
    Window(root).sweep()
    (root / name).write_text(text)
    window = Window(root)
    while window.step():
        assert window.names() <= {"bob"}
    assert window.names() == {"bob"} and not is_on_disk(b"mark_ann")


def test_what_one_window_keeps_private_stays_off_the_disk_until_it_lifts_the_rule(root):
    lenient, strict = Window(root).sweep(), Window(root, exclude=["ann.py"]).sweep()
    lenient.sweep()
    assert not is_on_disk(b"mark_ann") and strict.names() == {"bob"}
    strict.background._follow(Orders(rules=Rules((), frozenset(), {})))
    strict.sweep()
    assert lenient.names() == {"ann", "bob"}


def test_two_windows_may_build_at_once(root, monkeypatch):
    monkeypatch.setattr(indexer, "BATCH_S", 0)
    for number in range(10):
        (root / f"{number}.py").write_text(f"mark_{number} = 1\n")
    windows = [Window(root), Window(root)]
    while sum(bool(window.step()) for window in windows):
        pass
    assert [len(window.names()) for window in windows] == [12, 12]


def test_past_the_limits_two_windows_do_not_empty_each_others_files(root):
    store = Store()
    windows = {name: Indexer(store, root, Privacy(), Limits(files=1)) for name in ("ann", "bob")}
    for name, one in 2 * [*windows.items()]:
        list(one.sweep(str(root / f"{name}.py")))
    assert list(store.versions()) == [str(root / "bob.py")]


@pytest.mark.parametrize(
    "damage", [lambda data: b"junk" * 999, lambda data: data[:3000], lambda data: b""]
)
def test_a_damaged_index_is_built_again(root, damage):
    database = Path(Window(root).sweep().report.database)
    database.write_bytes(damage(database.read_bytes()))
    window = Window(root).sweep().sweep()
    assert window.names() == {"ann", "bob"} and not window.report.problem


def test_a_full_disk_is_reported_and_keeps_nothing(root):
    window = Window(root).sweep()
    window.background._indexer._store._db.pragma("max_page_count", 1)
    (root / "big.py").write_text("".join(f"name_{number} = 1\n" for number in range(999)))
    assert window.sweep().report.problem.startswith("Only open files are indexed")
    assert not is_on_disk(b"mark_ann")
    assert window.sweep().names() == {"ann", "bob"} and not window.report.problem


@pytest.mark.parametrize("name", [".gitignore", ".midspanignore"])
def test_an_ignore_file_that_cannot_be_read_is_reported_until_it_is_mended(root, name):
    (root / "lib").mkdir()
    (root / "lib" / "cat.py").write_text("mark_cat = 1\n")
    (root / "lib" / name).write_bytes(b"\0\1\2" * 100)
    window = Window(root).sweep()
    assert "until this is mended" in window.report.problem and name in window.report.problem
    assert window.names() == {"ann", "bob"}
    (root / "lib" / name).write_text("")
    assert "cat" in window.sweep().names() and not window.report.problem


def test_unused_indexes_go_when_they_expire_lose_their_project_or_pass_the_limit(root, monkeypatch):
    folders = {}
    for name, idle_days in {"open": 0, "gone": 0, "newer": 1, "older": 2, "expired": 15}.items():
        (root / name).mkdir()
        folders[name] = cache.folder_for(root / name)
        os.utime(folders[name] / cache.MARKER, (0, time.time() - idle_days * 24 * 3600))
    (root / "gone").rmdir()
    (cache.cache_folder() / "from-an-earlier-release").mkdir()

    def kept(indexes):
        size_bytes = (folders["open"] / cache.DATABASE).stat().st_size
        monkeypatch.setattr(cache, "MAX_TOTAL_BYTES", indexes * size_bytes)
        cache.prune()
        return set(filter(Path.is_dir, cache.cache_folder().iterdir()))

    assert kept(9) == {folders["open"], folders["newer"], folders["older"]}
    assert kept(2) == {folders["open"], folders["newer"]}
    assert kept(0) == {folders["open"]}


def test_an_index_of_another_format_is_not_opened(root, monkeypatch):
    folder = cache.folder_for(root)
    monkeypatch.setattr(cache, "FORMAT_VERSION", cache.FORMAT_VERSION + 1)
    assert cache.folder_for(root) != folder


@pytest.mark.skipif(not psutil.LINUX, reason="counts the bytes written")
def test_a_deletion_writes_little_and_leaves_no_line(root):
    rng, texts = random.Random(0), []
    for number in range(150):
        words = ("".join(rng.choices(string.ascii_lowercase, k=12)) for _ in range(10))
        texts.append("".join(f"print({word})\n" for word in words))
        (root / f"{number}.py").write_text(texts[-1] + f"# {'total ' * 15}\n" * 100)
    window = Window(root).sweep()
    (root / "75.py").unlink()
    before = psutil.Process().io_counters().write_chars
    window.sweep()
    written_bytes = psutil.Process().io_counters().write_chars - before
    assert 0 < written_bytes < Path(window.report.database).stat().st_size / 4
    assert not any(is_on_disk(line[-9:-1].encode()) for line in texts[75].split())
    assert all(is_on_disk(line.encode()) for line in texts[76].split())
