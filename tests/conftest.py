import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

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


@pytest.fixture(autouse=True)
def unchanged_process(request, monkeypatch):
    """A test that moves the process fails. Libraries set variables, so those are put back."""
    with mock.patch.dict(os.environ):
        yield
        monkeypatch.undo()
    start, now = request.config.invocation_params.dir, Path.cwd()
    os.chdir(start)
    assert now == start, "the test left the process in another folder"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """A few chosen tests end sooner without workers, and workers cannot show output as it comes."""
    are_files = all(Path(argument.partition("::")[0]).is_file() for argument in config.args)
    if are_files or config.option.keyword or config.option.capture == "no":
        return 0
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    return min(4, os.cpu_count() or 1)  # Each worker may hold a model in memory.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker runs a whole file, one all the editors, and one all that share real weights."""
    loading = {item.path for item in items if {"small", "block_small"} & set(item.fixturenames)}
    for item in items:
        if item.get_closest_marker("slow") and "slow" not in config.option.markexpr:
            item.add_marker(pytest.mark.skip("it takes minutes; give `-m slow`"))
        group = "weights" if item.path in loading else item.path.stem
        group = "editors" if item.get_closest_marker("editor") else group
        item.add_marker(pytest.mark.xdist_group(group))
