import os
from types import SimpleNamespace

import pytest
from huggingface_hub.constants import HF_HOME
from platformdirs import user_cache_path

# The credential scanner takes seconds to compile its rules, and tests move the cache folder.
os.environ.setdefault(
    "KF_RULE_CACHE_DIR", str(user_cache_path("midspan-tests") / "credential-rules")
)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps every test away from the user's settings and state, all but the downloaded models."""
    home = tmp_path_factory.mktemp("xdg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
            patch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
        for name in list(os.environ):
            if name.startswith("MIDSPAN_") and name != "MIDSPAN_TEST_TOOLS":
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def steady_row_cost(request, monkeypatch):
    """A tiny model's pass times are noise, which would choose other drafts in each run."""
    if not any(map(request.node.get_closest_marker, ("weights", "gpu"))):
        stopped = SimpleNamespace(perf_counter=lambda: 0.0)
        monkeypatch.setattr("midspan.engine.runner.causal_runner.time", stopped)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(family)` is the folder of a small random checkpoint, written on first use."""
    from tests.engine.tiny import write_checkpoint

    root = tmp_path_factory.mktemp("checkpoints")

    def folder_of(family):
        if not (root / family).exists():
            write_checkpoint(family, root / family)
        return root / family

    return folder_of


@pytest.fixture(scope="session")
def small():
    """The whole-span diffusion preset, on real weights."""
    from midspan.engine import load

    return load("small", device="cpu")


@pytest.fixture(scope="session")
def block_small():
    """The default engine, on real weights."""
    from midspan.engine import load

    return load("block-small", device="cpu")
