"""The rules that keep each folder to its job, and the package whole."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "core": set(),
    "kernels": set(),
    "engine": {"kernels", "core"},
    "lsp": {"arena", "core"},
    "arena": {"core"},
    "serve": {"core"},
    "bench": {"engine", "kernels", "core"},
    "cli": {"core", "kernels", "engine", "lsp", "arena", "serve", "bench"},
}
ROOMS = (
    *("text", "models", "runner", "decoding", "larger_model", "driver"),
    *("diffusion", "loading", "batching", "training"),
)
"""Of engine/, lowest first."""
KNOW_OF_DIFFUSION = ("engine/diffusion/", "engine/loading/")
NOT_ON_A_BARE_GPU_HOST = (
    "pygls lsprotocol tree_sitter pydantic platformdirs psutil pathspec rapidfuzz chardet scipy"
    " apsw kingfisher_sdk gguf"
)


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    names = {name for path in (ROOT / folder).rglob("*.py") for name in imported_by(path)}
    ours = {name.split(".")[1] for name in names if name.startswith("midspan.")}
    assert ours <= MAY_IMPORT[folder] | {folder}
    if folder in ("core", "lsp", "arena"):
        assert not any(name.split(".")[0] == "torch" for name in names)


def engine_imports():
    """Each file of a room, its room, and the names that it imports."""
    for path in sorted((ROOT / "engine").rglob("*.py")):
        name = path.relative_to(ROOT).as_posix()
        if name != "engine/__init__.py":
            yield name, name.split("/")[1].removesuffix(".py"), list(imported_by(path))


def test_each_room_of_the_engine_imports_only_from_those_below_it():
    upward = [
        (file, name)
        for file, room, names in engine_imports()
        for name in names
        if name.startswith("midspan.engine.")
        and name.split(".")[2] not in ROOMS[: ROOMS.index(room) + 1]
    ]
    assert not upward


def test_few_rooms_know_of_diffusion_models():
    knowing = [
        file
        for file, _, names in engine_imports()
        if any(name.startswith("midspan.engine.diffusion") for name in names)
    ]
    assert knowing and not [file for file in knowing if not file.startswith(KNOW_OF_DIFFUSION)]


def test_text_and_the_pipeline_need_no_torch():
    modules = [f"text.{path.stem}" for path in (ROOT / "engine/text").glob("*.py")]
    modules.append("decoding.pipeline")
    imports = ", ".join(f"midspan.engine.{module}" for module in modules)
    script = f"import sys; sys.modules['torch'] = None; import {imports}"
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checking alone, count too."""
    paths = [path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")]
    modules = {".".join(["midspan", *p.relative_to(ROOT).with_suffix("").parts]): p for p in paths}
    graph = {
        module: {found for name in imported_by(path) for found in (name, name.rpartition(".")[0])}
        for module, path in modules.items()
    }
    assert modules.keys() <= set(graphlib.TopologicalSorter(graph).static_order())


def test_the_tests_mirror_the_rooms():
    tested = {path.parent.name for path in (ROOT / "tests/engine").glob("*/test_*.py")}
    assert tested == {room for room in ROOMS if (ROOT / "engine" / room).is_dir()}


def test_every_folder_of_source_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")}
    assert set(listed) == {".".join(["midspan", *f.relative_to(ROOT).parts]) for f in folders}


def test_our_kernels_folder_cannot_shadow_hugging_faces_package():
    assert not (ROOT / "kernels/__init__.py").exists()
    assert not (ROOT / "tests/kernels/__init__.py").exists()


def test_the_engine_and_the_gpu_benchmark_import_on_a_bare_host():
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_GPU_HOST.split()}));"
        "import midspan.engine.diffusion.torch_backend, midspan.engine.loading.self_check;"
        "import midspan.bench.gpu; midspan.bench.gpu.find_preset('block-small')"
    )
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
