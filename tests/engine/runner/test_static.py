import gc
from random import Random
from unittest import mock

import pytest
import torch

from midspan.engine.models.causal_adapter import NO_ADAPTERS
from midspan.engine.models.llama import Llama
from midspan.engine.runner import static
from midspan.engine.runner.causal_runner import CausalRunner, Query, masks
from midspan.engine.runner.graphs import CaptureError, GraphCapture
from midspan.engine.runner.static import Bucket, StaticBackend
from midspan.kernels.reference import TORCH
from tests.engine.runner.trees import (
    assert_close,
    eager_runner,
    predict,
    random_adapters,
    random_tree,
)
from tests.engine.tiny import open_checkpoint
from tests.kernels.triton.interpreter import interpreted_kernels

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(tiny("llama"))


def assert_agrees_with_eager(checkpoint, adapters, trees, device=CPU, slots=256, **options):
    """trees: a list for each round of shared passes. Asking again needs no rows but masks."""
    model = Llama(checkpoint, device, adapters=adapters)
    ours = CausalRunner(StaticBackend(model, slots, **options), slots // 4)
    eager = eager_runner(checkpoint, adapters, slots)
    for shared in [*trees, trees[-1]]:
        for found, expected in zip(predict(ours, *shared), predict(eager, *shared), strict=True):
            assert_close(found, expected)


def random_rounds(count, max_masks):
    random = Random(2)
    return [[random_tree(random, max_masks) for _ in range(3)] for _ in range(count)]


def wide_tree(prompt_tokens, branches):
    prompt = tuple(Random(3).choices(range(40, 300), k=prompt_tokens))
    paths = [(40 + branch, *masks(count)) for branch in range(branches) for count in range(5)]
    return prompt, [Query(path) for path in paths]


@pytest.mark.parametrize("is_adapted", [False, True], ids=["plain", "adapted"])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_it_agrees_with_the_eager_back_end(tiny, family, is_adapted):
    checkpoint = open_checkpoint(tiny(family))
    adapters = random_adapters(checkpoint) if is_adapted else NO_ADAPTERS
    assert_agrees_with_eager(checkpoint, adapters, random_rounds(8, 4 * is_adapted))


@pytest.mark.parametrize("upload_length", [static.UPLOAD_LENGTH, 3000], ids=["fits", "overflows"])
def test_many_keys_and_queries(checkpoint, monkeypatch, upload_length):
    monkeypatch.setattr(static, "UPLOAD_LENGTH", upload_length)
    trees = [[wide_tree(1100, 30), wide_tree(1000, 2)]]
    assert_agrees_with_eager(checkpoint, random_adapters(checkpoint), trees, slots=2048)


def test_it_agrees_through_tritons_interpreter(checkpoint):
    adapters = random_adapters(checkpoint)
    with interpreted_kernels() as kernels:
        trees = [[wide_tree(9, 2), ((50, 51), [Query()])]]
        assert_agrees_with_eager(checkpoint, adapters, trees, kernels=kernels)


def test_one_client_needs_no_capture_after_loading_and_one_replay_a_pass(checkpoint):
    captured, replays = [], []

    def capture(launch):
        captured.append(launch)
        return lambda: replays.append(launch) or launch()

    model = Llama(checkpoint, CPU, adapters=random_adapters(checkpoint))
    runner = CausalRunner(StaticBackend(model, 2048, TORCH, capture), 1024)
    at_load = len(captured)
    replays.clear()
    trees = [wide_tree(1024, 2), *(wide_tree(1030, count) for count in (1, 9, 40))]
    for tree in [*trees, (trees[0][0], [Query()])]:
        predict(runner, tree)
    assert len(captured) == at_load <= 24
    assert len(replays) == 5


def test_a_size_that_cannot_be_captured_after_loading_runs_without_a_graph(checkpoint):
    attempts = []

    def capture(launch):
        if (bucket := launch.args[0]).queries > 256:
            attempts.append(bucket)
            raise CaptureError("out of memory")
        return launch

    trees = [[wide_tree(9, 60)]]
    assert_agrees_with_eager(
        checkpoint, random_adapters(checkpoint), trees, slots=1024, capture=capture
    )
    assert len(attempts) == 1


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_a_failed_capture_is_undone_on_the_card():
    capture, ones = GraphCapture(), torch.ones(4, device="cuda")
    with pytest.raises(CaptureError):
        capture(lambda: ones * ones.sum().item())
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert capture(lambda: ones * 2)().tolist() == [2] * 4


@pytest.mark.parametrize("torch_cleans_up", [False, True], ids=["torch 2.11", "later"])
def test_a_failed_capture_is_undone(monkeypatch, torch_cleans_up):
    """torch's own `graph` runs, over stand-ins for the streams, the graph and the allocator."""
    streams, recording, released, pools = ["default"], set(), [], iter(range(9))

    class Graph:
        def capture_begin(self, pool, **options):
            recording.add(pool)

        def capture_end(self):
            if torch_cleans_up:
                recording.clear()
            raise RuntimeError("operation failed due to a previous error during capture")

    def launch():
        if recording:
            raise RuntimeError("operation not permitted when stream is capturing")

    def end_allocating(device, pool):
        if pool not in recording:
            raise RuntimeError("not currently recording")
        recording.remove(pool)

    class StreamContext:
        def __init__(self, stream):
            self.stream = stream

        def __enter__(self):
            self.before = streams[-1]
            streams.append(self.stream)

        def __exit__(self, *_):
            streams.append(self.before)

    for name in ("Stream", "current_stream", "current_device", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    monkeypatch.setattr(torch.cuda, "stream", StreamContext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: next(pools))
    monkeypatch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", end_allocating)
    monkeypatch.setattr(torch._C, "_cuda_releasePool", lambda _, pool: released.append(pool))
    capture = GraphCapture()
    for _ in range(2):
        with pytest.raises(CaptureError, match="not permitted"):
            capture(launch)
        assert (streams[-1], recording, gc.isenabled()) == ("default", set(), True)
    assert released == ([] if torch_cleans_up else [0, 1])


def test_a_step_reads_nothing_back_and_no_shape_depends_on_data(checkpoint):
    model = Llama(checkpoint, torch.device("meta"), adapters=random_adapters(checkpoint))
    inputs = torch.empty(9999, dtype=torch.long, device="meta")
    assert StaticBackend(model, 64).step(Bucket(32, 16, 2048), inputs).shape == (16, 18)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("uses_triton", [False, True], ids=["torch", "Triton"])
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_graphs_agree_on_the_card(tiny, family, uses_triton):
    from midspan.kernels.triton.suite import TRITON

    checkpoint = open_checkpoint(tiny(family))
    trees = [*random_rounds(8, 4), [wide_tree(1100, 60), wide_tree(1000, 2)]]
    options = {"kernels": TRITON if uses_triton else TORCH, "capture": GraphCapture()}
    adapters = random_adapters(checkpoint)
    assert_agrees_with_eager(checkpoint, adapters, trees, torch.device("cuda"), 4096, **options)
