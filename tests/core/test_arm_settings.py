import os

import pytest

from midspan.core import settings as module
from midspan.core.settings import load_settings

REMOTE = {"url": "http://127.0.0.1:8012", "api": "llama.cpp"}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MIDSPAN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(module, "user_config_path", lambda: tmp_path / "config.toml")
    return tmp_path / "config.toml"


def test_arms_add_up_by_name(config):
    config.write_text('arena = "pair"\n[arms.ours]\n[arms.base]\nadapter = "none"\n')
    settings, problems = load_settings(lsp={"arms": {"far": REMOTE, "base": []}})
    assert (settings.arena, list(settings.arms), problems) == ("pair", ["ours", "base", "far"], [])
    assert (settings.arms["base"].adapter, settings.arms["far"].host) == (None, "127.0.0.1:8012")


@pytest.mark.parametrize(
    ("arm", "problem"),
    [
        ({"adaptor": "none"}, "`x.adaptor` is not a setting"),
        ({"api": "openai"}, "`x` has `api` but no `url`"),
        ({"url": REMOTE["url"]}, "needs an `api`"),
        (REMOTE | {"adapter": "none"}, "`adapter` does not apply"),
        (REMOTE | {"url": "127.0.0.1:8012"}, "starts with http://"),
        (REMOTE | {"url": "http://me:canary@127.0.0.1"}, "has a password"),
        (REMOTE | {"api_key": "canary"}, "`x.api_key` is not a setting"),
        (REMOTE | {"key_env": "sk-canary"}, "`x.key_env` should match"),
    ],
)
def test_a_wrong_arm_is_named_and_the_others_stay(arm, problem):
    settings, [message] = load_settings(lsp={"arms": {"a": {}, "x": arm, "b": {}}})
    assert list(settings.arms) == ["a", "b"]
    assert problem in message
    assert "canary" not in message


def test_one_arm_is_no_arena():
    settings, problems = load_settings(lsp={"arena": "blind", "arms": {"a": {}}})
    assert (settings.arena, problems) == ("off", ["`arena` needs two `arms` or more, so it is off"])


def test_a_workspace_cannot_touch_the_arena(tmp_path):
    text = (
        'arena = "pair"\narena_log_code = true\n[arms.x]\nurl = "http://127.0.0.1"\napi = "openai"'
    )
    (tmp_path / ".midspan.toml").write_text(text)
    settings, problems = load_settings(tmp_path)
    assert (settings.arena, settings.arms, settings.arena_log_code) == ("off", {}, False)
    assert len(problems) == 3
