import pytest

from midspan.bench.editor import start_editor
from midspan.bench.project_cost import AFTER_IDLE, INDEXED, TIMED_KEYS, time_indexing, time_keys
from midspan.bench.real_code import sample_real_code
from tests.bench.rigs import knowing_rules, scripted_server, write_code


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return write_code(tmp_path / "code")


def starting(command):
    return lambda root, **settings: start_editor(command, settings, root=root)


def test_both_servers_get_each_key_though_they_foresaw_it(tmp_path, monkeypatch, folder):
    command, calls = scripted_server(tmp_path, monkeypatch, knowing_rules())
    holes = [next(sample_real_code(folder))] * 2
    costs = time_keys(starting(command), folder, holes, while_indexing=False)
    assert {name: one["keys"] for name, one in costs.items()} == dict.fromkeys(
        (INDEXED, AFTER_IDLE), TIMED_KEYS
    )
    assert {call["hints"] is None for call in calls("automatic")} == {True, False}
    assert any(call["hints"] and call["hints"]["context"] for call in calls("prepare"))


def test_a_project_of_any_size_is_made_from_the_folder(tmp_path, monkeypatch, folder):
    command, _ = scripted_server(tmp_path, monkeypatch, knowing_rules())
    cost = time_indexing(starting(command), folder, 7, next(sample_real_code(folder)))
    assert cost["source_mb"] == pytest.approx(7 * (folder / "m0.py").stat().st_size / 1e6, rel=0.05)
    assert cost["disk_mb"] > cost["source_mb"] and cost["memory_mb"] > 10
    assert cost["restart_s"] > 0 and (cost["deletion_mb"] is None or cost["deletion_mb"] > 0)
    assert not any((tmp_path / "cache").rglob("index.sqlite"))
