import gc
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch

from midspan.core.languages import comment_in, language_of
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import find_preset
from midspan.engine.models.causal_adapter import NO_ADAPTERS, Adapters
from midspan.engine.models.llama import Llama
from midspan.engine.runner import native, native_cache
from midspan.engine.runner.backend_config import NATIVE
from midspan.engine.runner.batch import Batch, Segment
from midspan.engine.runner.causal_runner import ANY_RANK, CausalRunner, Query, masks
from midspan.engine.runner.eager import EagerBackend
from midspan.engine.runner.native import NativeBackend
from midspan.kernels.cpu.compiler import Processor
from midspan.kernels.cpu.layout import Shape
from tests.engine.qwen_like import write_qwen_like
from tests.engine.runner.trees import eager_runner, predict, random_adapters, random_tree
from tests.engine.tiny import CODE, open_checkpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("native")


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(tiny("llama"))


def native_runner(checkpoint, folder, adapters=None, threads=2, chunk_rows=64, **options):
    adapters = adapters or random_adapters(checkpoint)
    backend = NativeBackend(checkpoint, adapters, 1024, folder, lambda: threads, **options)
    return CausalRunner(backend, chunk_rows)


def forests(count=8):
    random = Random(0)
    return [[random_tree(random, max_masks=4) for _ in range(3)] for _ in range(count)]


def numbers(runner, passes):
    """[queries, the top logprobs, then the allowed's and the target's]"""
    found = [one for trees in passes for tree in predict(runner, *trees) for one in tree]
    return np.array([[*one.logprobs, *one[2:]] for one in found])


def assert_rounded(found, expected):
    """Random weights 32 wide round far worse than a real model's. A wrong sum is off by about 1."""
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    errors = np.abs(found[is_finite] - expected[is_finite])
    assert errors.mean() < 0.08
    assert errors.max() < 0.8


def text_batch(tokens):
    slots = np.arange(len(tokens), dtype=np.int32)
    queries = np.array([(slot, 0, ANY_RANK.stop, 0, 0) for slot in slots], np.int32)
    segment = Segment(range(len(tokens)), slots, np.tri(len(tokens), dtype=np.bool_))
    return Batch(np.array(tokens, np.int32), slots, slots, [segment], queries)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_trees_with_both_adapters_agree_with_torch(tiny, folder, family):
    checkpoint = open_checkpoint(tiny(family))
    expected = numbers(eager_runner(checkpoint, random_adapters(checkpoint)), forests())
    assert_rounded(numbers(native_runner(checkpoint, folder), forests()), expected)


@pytest.mark.parametrize(
    ("preset", "sizes"),
    [
        ("code-small", (24, 896, 4864, 14, 2, 64, 151936)),
        ("code-medium", (28, 1536, 8960, 12, 2, 128, 151936)),
        ("code-large", (28, 3584, 18944, 28, 4, 128, 152064)),
    ],
)
def test_published_shapes_have_a_layout_within_their_memory_estimate(preset, sizes):
    shape = Shape(*sizes, 1e-6, False, ("qkv",), sinks=31, rank=32)
    assert shape.model.itemsize % 64 == shape.layer.itemsize % 64 == 0
    weights = shape.model.itemsize + shape.layers * shape.layer.itemsize
    embedding = 2 * shape.vocabulary * shape.width
    assert weights + embedding < NATIVE.needed_bytes(find_preset(preset).parameters)


def test_qwens_widths_and_outliers_agree_with_torch(tiny, tmp_path):
    sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14}
    checkpoint = open_checkpoint(write_qwen_like(tiny("qwen2"), tmp_path / "model", sizes))
    batch = text_batch(checkpoint.vocabulary.encode(f"# a.py\n{CODE}"))
    found = NativeBackend(checkpoint, NO_ADAPTERS, 256, tmp_path, lambda: 1).run(batch)
    expected = EagerBackend(Llama(checkpoint, torch.device("cpu")), 256).run(batch)
    assert np.abs(found.top - expected.top).mean() < 0.05


def test_a_filling_adapters_markers_are_read_and_written(checkpoint, folder):
    adapters = random_adapters(checkpoint)
    markers = adapters.filling.markers
    passes = [[((50, marker), [Query(target=markers.end)])] for marker in markers]
    expected = numbers(eager_runner(checkpoint, adapters), passes)
    assert_rounded(numbers(native_runner(checkpoint, folder), passes), expected)


def test_the_top_tokens_are_those_whose_logprobs_are_given(checkpoint, folder):
    runner = native_runner(checkpoint, folder)
    [[top]] = predict(runner, ((50, 51), [Query()]))
    [each] = predict(runner, ((50, 51), [Query(target=token) for token in range(448)]))
    logprobs = np.array([one.target_logprob for one in each])
    assert top.tokens == np.argsort(-logprobs)[:8].tolist()
    assert top.logprobs == logprobs[top.tokens].tolist()
    assert np.exp(logprobs).sum() == pytest.approx(1, abs=1e-4)


def test_threads_and_other_rows_change_no_bit(checkpoint, folder):
    passes = forests()
    expected = numbers(native_runner(checkpoint, folder, threads=1), passes)
    for threads in (2, 7):
        found = numbers(native_runner(checkpoint, folder, threads=threads), passes)
        np.testing.assert_array_equal(found, expected)
    prompt = [[(tuple(range(40, 140)), [Query(), Query((7, *masks(2)))])]]
    whole, chunked = (native_runner(checkpoint, folder, chunk_rows=rows) for rows in (128, 7))
    np.testing.assert_array_equal(numbers(whole, prompt), numbers(chunked, prompt))


@pytest.mark.parametrize("target", Processor.host().targets[1:], ids=lambda target: target.name)
def test_every_instruction_set_here_gives_the_same_sums(checkpoint, folder, target):
    found = numbers(native_runner(checkpoint, folder, target=target), forests())
    expected = numbers(native_runner(checkpoint, folder), forests())
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_the_start_of_a_comment_is_computed_in_float32(tiny, folder, family):
    checkpoint = open_checkpoint(tiny(family))
    adapters, opener = random_adapters(checkpoint), checkpoint.vocabulary.encode("# a")[0]
    backend = native_runner(checkpoint, folder).backend
    reference = eager_runner(checkpoint, adapters).backend
    for one in (backend, reference):
        one.run(text_batch([opener]))
    shape = backend._shape
    cached = backend._lasting["cache"].view(shape.cached).reshape(shape.layers, -1, 1024)[..., 0]
    for side, part in enumerate(("key", "value")):
        vectors = cached[part]["levels"] * cached[part]["scale"][..., None]
        halves = vectors.reshape(*cached.shape, 2, -1)[..., : shape.true_head_dim // 2]
        expected = reference._keys_values[:, side, :, 0]
        np.testing.assert_allclose(halves.reshape(expected.shape), expected, atol=2e-3)


@pytest.mark.parametrize(
    "fault",
    [
        {"tokens": [448]},
        {"tokens": [-5]},
        {"slots": [1024]},
        {"queries": [[-1, 0, 9, 0, 0]]},
        {"queries": [[0, 0, 9, 0, 448]]},
    ],
)
def test_an_index_out_of_range_never_reaches_native_code(checkpoint, folder, fault):
    arrays = {name: np.array(values, np.int32) for name, values in fault.items()}
    with pytest.raises(LookupError):
        native_runner(checkpoint, folder).backend.run(replace(text_batch([50]), **arrays))


def test_workers_end_with_their_back_end(checkpoint, folder):
    before, runner = set(threading.enumerate()), native_runner(checkpoint, folder, threads=3)
    numbers(runner, forests(1))
    workers = set(threading.enumerate()) - before
    assert len(workers) == 2 and all(worker.is_alive() for worker in workers)
    del runner
    gc.collect()
    for worker in workers:
        worker.join(30)
    assert not any(worker.is_alive() for worker in workers)


def test_a_warm_cache_packs_and_compiles_nothing(checkpoint, folder, monkeypatch):
    expected = numbers(native_runner(checkpoint, folder), forests(1))
    monkeypatch.delattr(native, "pack_model")
    monkeypatch.delattr(native, "compile_forward")
    np.testing.assert_array_equal(numbers(native_runner(checkpoint, folder), forests(1)), expected)


def test_other_adapters_or_rewritten_weights_are_packed_again(tiny, folder, tmp_path):
    checkpoint, messages = open_checkpoint(Path(shutil.copytree(tiny("llama"), tmp_path / "m"))), []

    def packs(adapters):
        messages.clear()
        native_runner(checkpoint, folder, adapters, progress=lambda text, _: messages.append(text))
        return bool(messages)

    first, second = random_adapters(checkpoint), random_adapters(checkpoint, strength=0.2)
    packs(first)
    assert not packs(first)
    assert packs(Adapters(first.drafting, second.filling))
    assert packs(Adapters(second.drafting, first.filling))
    os.utime(checkpoint.folder / "model.safetensors", (1, 1))
    assert packs(first)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: b"\xff" + data[1:]]
)
def test_a_damaged_file_is_made_again(tmp_path, damage):
    content = np.arange(100, dtype=np.uint8)
    native_cache.cached(tmp_path, "weights", 1, content.copy)
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert native_cache.cached(tmp_path, "weights", 1, content.copy).tobytes() == content.tobytes()
    assert path.read_bytes() == whole == content.tobytes() + b"midspan native 1\xf5\x32\xc9\x58"


@pytest.mark.parametrize("damage", ["file.truncate(0)", "file.write(bytes(path.stat().st_size))"])
def test_nothing_done_to_its_files_harms_a_running_back_end(tiny, folder, tmp_path, damage):
    """The packed weights, the kernels and the checkpoint. A mapped file would end the process."""
    script = f"""
import sys
sys.path.append({str(Path(__file__).parents[3])!r})
from pathlib import Path
import numpy as np
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.native import NativeBackend
from tests.engine.runner.batches import chain
root = Path(sys.argv[1])
checkpoint = Checkpoint("tiny", root / "model")
backend = NativeBackend(checkpoint, Adapters(), 8, root / "cache", lambda: 1)
before = backend.run(chain(0, 3, 3)).top
for path in root.glob("*/*"):
    with path.open("r+b") as file:
        {damage}
assert np.array_equal(backend.run(chain(0, 3, 3)).top, before)
"""
    checkpoint = open_checkpoint(Path(shutil.copytree(tiny("llama"), tmp_path / "model")))
    NativeBackend(checkpoint, NO_ADAPTERS, 8, folder, lambda: 1)
    shutil.copytree(folder, tmp_path / "cache")
    subprocess.run([sys.executable, "-P", "-c", script, tmp_path], check=True)


def test_a_cache_that_cannot_be_written_is_done_without(checkpoint, folder, tmp_path):
    (tmp_path / "file").touch()
    found = numbers(native_runner(checkpoint, tmp_path / "file/cache"), forests(1))
    np.testing.assert_array_equal(found, numbers(native_runner(checkpoint, folder), forests(1)))


def test_only_the_files_used_last_are_kept(tmp_path):
    made = []
    for key in (0, 1, 2, 3, 0, 4, 5, 0, 1):
        for path in tmp_path.iterdir():  # File times are coarse.
            os.utime(path, (0, path.stat().st_mtime - 10))
        native_cache.cached(tmp_path, "x", key, lambda k=key: made.append(k) or np.ones(1, "u1"))
    assert made == [0, 1, 2, 3, 4, 5, 1]
    assert len(list(tmp_path.iterdir())) == native_cache.KEPT_FILES


@pytest.mark.weights
def test_the_top_token_is_float32s_on_real_code(tmp_path):
    checkpoint = fetch_checkpoint(find_preset("block-small"), lambda message, fraction: None)
    backend = NativeBackend(checkpoint, NO_ADAPTERS, 256, tmp_path, lambda: 2)
    reference, agrees = EagerBackend(Llama(checkpoint, torch.device("cpu")), 256), []
    modules = "argparse ast calendar csv difflib ftplib gzip heapq pdb random shutil tarfile"
    for path in (Path(os.__file__).with_name(f"{name}.py") for name in modules.split()):
        middle = path.read_text(encoding="utf-8")[8000:].partition("\n\n")[2][:3000]
        text = f"{comment_in(language_of(path), path.name)}\n{middle}"
        batch = text_batch(checkpoint.vocabulary.encode(text)[:256])
        found, expected = (one.run(batch).top_tokens[:, 0] for one in (backend, reference))
        agrees += list(found == expected)
    assert np.mean(agrees) >= 0.97
