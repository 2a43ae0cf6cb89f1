import os
import re
import tomllib
from pathlib import Path

import pytest

from midspan.core.privacy import Privacy
from midspan.core.projects import user_config_path
from midspan.core.schema import Settings
from midspan.core.settings import load_settings


@pytest.fixture(autouse=True)
def user_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("MIDSPAN_")]:
        monkeypatch.delenv(name)
    path = user_config_path()
    assert path.is_relative_to(tmp_path)
    path.parent.mkdir()
    return path


def test_defaults():
    assert load_settings() == (Settings(), [])


def test_a_file_of_the_first_release_opens_whole(user_file):
    """The sample holds every key of that release. Never change it."""
    user_file.write_text(text := Path(__file__).with_name("settings-v1.toml").read_text())
    settings, problems = load_settings()
    assert not problems
    assert settings.model_dump(mode="json", exclude_unset=True) | {"version": 1} == tomllib.loads(
        text
    )


def test_later_sources_win(user_file, tmp_path, monkeypatch):
    def threads(**sources):
        return load_settings(**sources)[0].threads

    user_file.write_text("version = 1\nthreads = 1")
    (tmp_path / ".midspan.toml").write_text("threads = 2")
    assert (threads(), threads(workspace=tmp_path)) == (1, 2)
    monkeypatch.setenv("MIDSPAN_THREADS", "3")
    assert threads(workspace=tmp_path) == 3
    assert threads(lsp={"threads": 4}, flags={"threads": None}) == 4
    assert threads(lsp={"threads": 4}, flags={"threads": 0}) == 0


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({"device": "tpu"}, "`device` should be 'auto', 'cpu', 'cuda' or 'mps'"),
        ({"threads": -1}, "`threads`"),
        ({"threads": True}, "`threads` should be a number"),
        ({"timeout_s": float("nan")}, "`timeout_s`"),
        ({"model": " "}, "`model`"),
        ({"exclude": [1.5]}, "`exclude`"),
        ({"debounceMs": 5}, "is it `debounce_ms`?"),
        ({"languages": "go"}, "`languages`"),
        ({"languages": {"go": 3}}, "`languages.go`"),
        ({"languages": {"go": {"model": "x"}}}, "`languages.go.model`"),
    ],
)
def test_a_wrong_setting_is_named_and_the_rest_hold(user_file, table, named):
    user_file.write_text("threads = 3")
    settings, [problem] = load_settings(lsp={**table, "cache": False})
    assert named in problem
    assert settings.for_language("go").model_dump(exclude={"languages"}) == Settings(
        threads=3, cache=False
    ).model_dump(exclude={"languages"})


def test_a_workspace_may_only_tune_and_restrict(user_file, tmp_path):
    user_file.write_text('prefetch = false\nexclude = ["a"]\n[languages.go]\nenabled = false')
    (tmp_path / ".midspan.toml").write_text(
        'model = "evil/model"\nadapter = "x"\nprefetch = true\nauto_trigger = false\n'
        'exclude = ["b"]\ndebounce_ms = 9\n[languages.go]\nenabled = true'
    )
    settings, problems = load_settings(tmp_path)
    assert (settings.model, settings.adapter, len(problems)) == ("auto", "auto", 2)
    assert (settings.prefetch, settings.auto_trigger, settings.debounce_ms) == (False, False, 9)
    assert settings.exclude == ("a", "b")
    assert not settings.for_language("go").enabled


def test_languages_merge_across_sources_but_cannot_undo_the_main_switch(user_file):
    user_file.write_text("[languages.sh]\ndebounce_ms = 7\nenabled = true")
    editor = {"enabled": False, "languages": {"shellscript": {"auto_trigger": False}}}
    shell = load_settings(lsp=editor)[0].for_language("shellscript")
    assert (shell.debounce_ms, shell.auto_trigger, shell.enabled) == (7, False, False)


def test_variables(monkeypatch):
    for name, value in {"CACHE": "off", "EXCLUDE": "a, b", "VERFY": "off", "OTHER": "x"}.items():
        monkeypatch.setenv(f"MIDSPAN_{name}", value)
    settings, [problem] = load_settings()
    assert (settings.cache, settings.exclude) == (False, ("a", "b"))
    assert problem.startswith("MIDSPAN_VERFY")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_any_way_of_saving_the_file(user_file, encoding, line_end):
    user_file.write_bytes(f'model = "café"{line_end}threads = 2{line_end}'.encode(encoding))
    assert load_settings() == (Settings(model="café", threads=2), [])


@pytest.mark.parametrize(
    "content", [b"model = ", b"\0\1\2" * 9, b"a = " + b"[" * 9000, b"#" * 2**21], ids=len
)
def test_a_broken_file_is_named(user_file, content):
    user_file.write_bytes(content)
    settings, [problem] = load_settings()
    assert settings == Settings()
    assert str(user_file) in problem


def test_no_break_spaces_and_quoted_numbers(user_file):
    user_file.write_text('version = "1"\nthreads\xa0=\xa0"2"', encoding="utf-8")
    assert load_settings() == (Settings(threads=2), [])


def test_a_newer_format_is_read_as_far_as_it_is_understood(user_file):
    user_file.write_text("version = 2\nenabled = false")
    settings, [problem] = load_settings()
    assert not settings.enabled
    assert "version" in problem


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z_]+)` \|", manual, re.MULTILINE)) == set(
        Settings.model_fields
    )


@pytest.mark.parametrize(
    ("entry", "is_all_private"), [(2024, False), (1.5, True), ("x" * 5000, True)], ids=type
)
def test_an_odd_pattern_is_reported_as_privacy_treats_it(tmp_path, entry, is_all_private):
    given, privacy = {"exclude": ["*.sql", entry]}, Privacy([tmp_path])
    privacy.take_editor_settings(given)
    assert privacy.why_private(tmp_path / "a.sql") and privacy.why_private(tmp_path / "2024/a.py")
    assert bool(privacy.why_private(tmp_path / "a.py")) == is_all_private
    problems = load_settings(lsp=given)[1]
    assert [one.endswith("private meanwhile") for one in problems] == [True] * is_all_private


def test_luas_empty_table_of_arms_is_no_mistake():
    assert load_settings(lsp={"arms": []})[1] == []
