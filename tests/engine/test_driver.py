"""Each thing that can go wrong on a user's machine costs speed, and is reported."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from midspan.core.completion import Completion, Request
from midspan.core.errors import MidspanError
from midspan.engine.driver import Engine
from midspan.engine.loading import loader as loading
from midspan.engine.loading.download import TooLargeError
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.loading.self_check import Trial
from midspan.engine.runner import backend_config, graphs
from midspan.engine.runner.backend_config import BackendConfig, Card, Hardware, plan_backends
from midspan.kernels.reference import TORCH

GIB = 2**30
H100 = Hardware(Card("H100", (9, 0), 78 * GIB), has_mps=False, has_triton=True)
HALF_BILLION = 500_000_000


def answering(complete):
    def steps(*arguments):
        yield from ()
        return complete(*arguments)

    return SimpleNamespace(steps=steps)


@pytest.mark.parametrize(
    ("hardware", "first", "problem"),
    [
        (H100, "cuda, bfloat16, Triton, CUDA graphs", ""),
        (replace(H100, has_triton=False), "cuda, bfloat16, CUDA graphs", ""),
        (
            replace(H100, card=Card("T4", (7, 5), 15 * GIB)),
            "cuda, float16, CUDA graphs",
            "bfloat16",
        ),
        (replace(H100, card=Card("MX", (8, 6), GIB)), "cpu, float32", "1.0 GiB free"),
        (Hardware(None, has_mps=True, has_triton=False), "mps, bfloat16", ""),
        (Hardware(None, has_mps=False, has_triton=False), "cpu, float32", ""),
    ],
)
def test_the_plan_follows_the_hardware_and_ends_on_the_cpu(hardware, first, problem):
    configs, problems = plan_backends(hardware, HALF_BILLION, cache=True)
    assert (str(configs[0]), configs[-1]) == (first, BackendConfig("cpu"))
    assert [problem in line for line in problems] == [True] * bool(problem)


@pytest.mark.parametrize(
    ("programs", "cc", "has_header", "fix"),
    [
        (["gcc"], None, True, ""),
        (["clang"], None, True, ""),
        (["icx"], "icx", True, ""),
        ([], None, True, "apt install gcc"),
        (["gcc"], "missing-cc", True, "set CC"),
        (["gcc"], None, False, "Python.h: install Python's headers (apt install python3."),
    ],
)
def test_what_triton_lacks_is_named_before_loading(
    monkeypatch, tmp_path, programs, cc, has_header, fix
):
    for name in programs + ["Python.h"] * has_header:
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr("os.environ", {"PATH": str(tmp_path)} | ({"CC": cc} if cc else {}))
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(backend_config, "find_spec", lambda name: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "H100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (78 * GIB, 80 * GIB))
    (first, *_), problems = plan_backends(Hardware.probe("cuda"), HALF_BILLION, cache=True)
    assert (first.device, first.uses_graphs, first.uses_triton) == ("cuda", True, not fix)
    assert [fix in line for line in problems] == [True] * bool(fix)


@pytest.mark.parametrize(
    ("hardware", "host_gib", "first"),
    [
        (replace(H100, card=Card("A4000", (8, 6), 16 * GIB)), 64, "cpu"),
        (replace(H100, card=Card("4090", (8, 9), 22 * GIB)), 4, "cuda"),
        (Hardware(None, has_mps=True, has_triton=False), 12, "cpu"),
        (Hardware(None, has_mps=True, has_triton=False), 24, "mps"),
    ],
)
def test_seven_billion_weights_go_only_where_they_fit(monkeypatch, hardware, host_gib, first):
    memory = SimpleNamespace(available=host_gib * GIB, total=64 * GIB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    configs, problems = plan_backends(hardware, 7_615_616_512, cache=True)
    assert configs[0].device == first
    assert ["needs 17.8 GiB" in line for line in problems] == [True] * (first == "cpu")
    assert BackendConfig("cuda") not in configs


def test_without_a_cache_no_route_is_static():
    assert not any(config.is_static for config in plan_backends(H100, HALF_BILLION, cache=False)[0])


def test_running_out_of_memory_mid_request_moves_to_the_cpu_and_answers():
    def open_backend(config):
        def complete(*_):
            if config.device == "cuda":
                raise torch.OutOfMemoryError
            return Completion("answer")

        return answering(complete)

    configs, problems = plan_backends(H100, HALF_BILLION, cache=True)
    engine = Engine(configs, open_backend, problems)
    completion = engine.complete(Request(""))
    assert (completion.text, engine.config) == ("answer", BackendConfig("cpu"))
    assert "ran out of memory" in completion.notice


@pytest.mark.parametrize(
    ("message", "is_the_devices"),
    [
        ("CUDA error: an illegal memory access was encountered", True),
        ("Triton Error [CUDA]: device kernel image is invalid", True),
        ("CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`", True),
        ("MPS backend out of memory", True),
        ("mat1 and mat2 shapes cannot be multiplied (4x8 and 9x8)", False),
        ("Expected all tensors to be on the same device, but found cuda:0 and cpu!", False),
        ("dictionary changed size during iteration", False),
    ],
)
def test_only_a_fault_of_the_device_costs_the_device(message, is_the_devices):
    def open_backend(config):
        def complete(*_):
            if config.device == "cuda":
                raise RuntimeError(message)
            return Completion("answer")

        return answering(complete)

    engine = Engine([BackendConfig("cuda"), BackendConfig("cpu")], open_backend, [])
    with nullcontext() if is_the_devices else pytest.raises(RuntimeError):
        assert engine.complete(Request("")).text == "answer"
    assert (engine.config.device == "cpu") is is_the_devices


def test_a_model_that_cannot_move_to_the_cpu_loses_one_answer():
    outcomes = iter([torch.OutOfMemoryError(), Completion("answer")])

    def complete(*_):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    def open_backend(config):
        if config.device == "cpu":
            raise TooLargeError("it needs 28 GiB")
        return answering(complete)

    engine = Engine([BackendConfig("cuda"), BackendConfig("cpu")], open_backend, [])
    assert engine.complete(Request("")).reason == "the cuda device ran out of memory"
    assert engine.complete(Request("")).text == "answer"


def test_a_card_that_cannot_be_opened_leaves_the_cpu(monkeypatch):
    def busy():
        raise RuntimeError("CUDA error: all devices are busy")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", busy)
    configs, [problem] = plan_backends(Hardware.probe("cuda"), HALF_BILLION, cache=True)
    assert configs == [BackendConfig("cpu")] and "busy" in problem


@pytest.fixture
def load_on(tiny, monkeypatch):
    """Loads a tiny model over the given configs, as if it could fill the easy holes."""
    monkeypatch.setattr(loading, "fill_easy_holes", lambda pipeline: Trial(3, 1.0))

    def load(*configs):
        monkeypatch.setattr(loading, "plan_backends", lambda *_: (list(configs), []))
        return Loader(Options(str(tiny("dcoder")), device="cpu", cache=False)).load()

    return load


def test_a_failed_capture_costs_the_graphs(load_on, monkeypatch):
    def fail(launch):
        raise RuntimeError("operation not permitted when stream is capturing\nat some frame")

    monkeypatch.setattr(graphs, "GraphCapture", lambda: fail)
    engine = load_on(
        BackendConfig("cpu", is_static=True, uses_graphs=True), BackendConfig("cpu", is_static=True)
    )
    assert engine.config == BackendConfig("cpu", is_static=True)
    assert engine.complete(Request("x = ")).notice == (
        "cpu, float32, CUDA graphs is not used: operation not permitted when stream is capturing"
    )


def test_a_kernel_that_disagrees_costs_the_kernels(load_on, monkeypatch):
    wrong = replace(TORCH, project=lambda *arguments: TORCH.project(*arguments) * torch.nan)
    monkeypatch.setattr(
        BackendConfig, "kernels", property(lambda config: wrong if config.uses_triton else TORCH)
    )
    engine = load_on(
        BackendConfig("cpu", is_static=True, uses_triton=True), BackendConfig("cpu", is_static=True)
    )
    assert not engine.config.uses_triton
    assert "differ from the reference's" in engine.problems[0]


def test_a_named_model_that_fails_the_easy_holes_is_kept_with_a_warning(tiny):
    engine = Loader(Options(str(tiny("llada")), device="cpu")).load()
    assert "filled 0 of 3 easy holes" in engine.complete(Request("x")).notice


def test_a_model_too_large_for_the_machine_is_refused(tiny):
    loader = Loader(Options(str(tiny("dream")), device="cpu"))
    loader.checkpoint.parameters = 10**13
    with pytest.raises(TooLargeError, match="GiB"):
        loader.load()


@pytest.mark.parametrize(("mps_s", "winner"), [(0.1, "mps"), (0.3, "cpu")])
def test_on_apple_silicon_the_faster_device_is_remembered(
    tiny, tmp_path, monkeypatch, mps_s, winner
):
    timed = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Hardware, "probe", lambda device: Hardware(None, True, False))
    monkeypatch.setattr(Loader, "open", lambda self, config: config.device)
    monkeypatch.setattr(
        loading,
        "fill_easy_holes",
        lambda device: timed.append(device) or Trial(3, mps_s if device == "mps" else 0.2),
    )
    engines = [Loader(Options(str(tiny("modernbert")))).load() for _ in range(2)]
    assert [engine.config.device for engine in engines] == [winner, winner]
    assert timed == ["mps", "cpu"]


def test_a_device_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(MidspanError, match="no cuda device"):
        Hardware.probe("cuda")
