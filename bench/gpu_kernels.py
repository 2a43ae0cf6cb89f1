"""Each kernel against its torch reference on one device: whether they agree, and their times."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from midspan.kernels.packed import LINE
from midspan.kernels.suite import TORCH, Kernels

HOLE_ROWS = 16
TOLERANCES = {torch.float32: 1e-3, torch.float16: 3e-3, torch.bfloat16: 2e-2}
"""In fp32, rotary angles of a thousand radians are themselves rounded to 1e-4."""
CALLS_PER_GRAPH = 8
REPLAYS = 15
FLUSH_BYTES = 256 * 2**20
"""More than any card's L2 cache."""

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class KernelResult:
    """Times are of one call whose inputs are in no cache, as the bandwidth floor assumes."""

    kernel: str
    case: str
    error: float
    """The largest relative distance of an output from the reference's, computed in fp32."""
    agrees: bool
    seconds: float
    reference_seconds: float
    sdpa_seconds: float | None
    """For attention: torch's fused kernel on as many keys, with no groups and one rotation."""
    bytes_moved: int
    """Each input read once and each output written once."""
    flops: int
    """Of matrix products. The other kernels' floors are set by their bytes."""

    def floor_seconds(self, bytes_per_second: float, flops_per_second: float) -> float:
        return max(self.bytes_moved / bytes_per_second, self.flops / flops_per_second)


@dataclass(frozen=True)
class _Case:
    kernel: str
    name: str
    arguments: Arguments
    bytes_moved: int
    flops: int = 0
    sdpa: Callable[..., Tensor] | None = None


@torch.inference_mode()
def measure_kernels(
    heads: int,
    kv_heads: int,
    head_dim: int,
    width: int,
    inner: int,
    vocab: int,
    dtype: torch.dtype,
    device: torch.device | str,
    kernels: Kernels,
    context_tokens: int = 1024,
) -> list[KernelResult]:
    """Measure each kernel as a causal step, a hole's pass and the context pass call it."""
    device = torch.device(device)
    generator = torch.Generator(device).manual_seed(0)
    random = partial(torch.randn, generator=generator, dtype=dtype, device=device)
    results = []
    for count, cached in ((1, context_tokens), (HOLE_ROWS, context_tokens), (context_tokens, 0)):
        cases = [
            *_rowwise_cases(random, count, width, inner),
            *_attention_cases(random, count, cached, heads, kv_heads, head_dim),
            *(_choice_cases(random, count, vocab) if cached else ()),
        ]
        results += [_measure(case, kernels, TOLERANCES[dtype], device) for case in cases]
    return sorted(results, key=lambda result: result.kernel)


def _rowwise_cases(
    random: Callable[..., Tensor], count: int, width: int, inner: int
) -> Iterator[_Case]:
    stream, weight, fused = random(count, width), random(width), random(count, 2 * inner)
    arguments = stream, random(count, width), weight, 1e-6, False
    yield _Case("add_norm", _rows(count), arguments, 4 * stream.nbytes + weight.nbytes)
    yield _Case("gated", _rows(count), (fused, "silu"), fused.nbytes * 3 // 2)


def _attention_cases(
    random: Callable[..., Tensor], count: int, cached: int, heads: int, kv_heads: int, head_dim: int
) -> Iterator[_Case]:
    fused = random(count, heads + 2 * kv_heads, head_dim).transpose(0, 1)
    queries, keys_values = fused[:heads], torch.unflatten(fused[heads:], 0, (2, kv_heads))
    cache = random(2, kv_heads, cached + count, head_dim)
    order = torch.arange(count, dtype=torch.int32, device=cache.device)
    extent = order.new_tensor([cached * 3 // 4, cached * 3 // 4, cached])
    rows = torch.stack([order, order, order - count, torch.zeros_like(order), order + 1])
    arguments = queries, keys_values, cache, rows, extent, 1e6
    moved = 3 * queries.nbytes + 2 * keys_values.nbytes
    yield _Case("rotate_and_store", _rows(count), arguments, moved)

    def attention(name: str, rows: Tensor, pairs: int, is_causal: bool) -> _Case:
        def sdpa(queries: Tensor, cache: Tensor, *_: object) -> Tensor:
            return scaled_dot_product_attention(
                queries[:1], cache[:1], cache[1:], is_causal=is_causal, enable_gqa=True
            )

        arguments = random(2, heads, count, head_dim), cache, rows, extent, None
        moved = cache.nbytes + (3 if cached else 2) * queries.nbytes
        return _Case("packed_attention", name, arguments, moved, 4 * pairs * heads * head_dim, sdpa)

    name = f"{_rows(count)} over {cached + count} keys"
    yield attention(name, rows, count * (cached + count), is_causal=False)
    if not cached:
        in_line = rows.clone()
        in_line[3] = LINE
        yield attention(f"{name}, causal", in_line, count * (count + 1) // 2, is_causal=True)


def _choice_cases(random: Callable[..., Tensor], count: int, vocab: int) -> Iterator[_Case]:
    logits = random(count, vocab) * 4
    ranks = random(vocab).argsort().int()
    kinds = ranks % 8
    questions = ranks.new_tensor([(at, at // 4, 500, at, vocab, 2) for at in range(count)])
    questions = questions.T.contiguous()
    moved = logits.nbytes + ranks.nbytes + kinds.nbytes
    yield _Case("top_tokens", _rows(count), (logits, questions, ranks, kinds), moved)
    choices, ids = TORCH.top_tokens(logits, questions, ranks, kinds), ranks.new_zeros(count)
    moved = choices[:3].nbytes + questions[:3].nbytes + ids.nbytes
    yield _Case("commit", _rows(count), (choices, questions, ids), moved)


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


def _measure(case: _Case, kernels: Kernels, tolerance: float, device: torch.device) -> KernelResult:
    kernel, reference = getattr(kernels, case.kernel), getattr(TORCH, case.kernel)
    actual = _outputs(case.kernel, kernel, _copy(case.arguments))
    expected = _outputs(case.kernel, reference, _copy(case.arguments, upcast=True))
    errors = [
        (ours.float() - theirs).norm() / theirs.float().norm().clamp_min(1e-30)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    error = torch.stack(errors).max().item()  # Unlike Python's, torch's maximum keeps a NaN.
    timer = _graph_seconds if device.type == "cuda" else _eager_seconds
    return KernelResult(
        kernel=case.kernel,
        case=case.name,
        error=error,
        agrees=error <= tolerance,
        seconds=timer(kernel, case.arguments),
        reference_seconds=timer(reference, case.arguments),
        sdpa_seconds=timer(case.sdpa, case.arguments) if case.sdpa else None,
        bytes_moved=case.bytes_moved,
        flops=case.flops,
    )


def _outputs(name: str, kernel: Callable[..., Any], arguments: Arguments) -> Sequence[Tensor]:
    """All that a call returns or writes, in pieces of like scale, so that none hides another."""
    result = kernel(*arguments)
    if name == "rotate_and_store":
        queries, _, cache, *_ = arguments
        return [result, cache[:, :, -queries.shape[1] :], cache]
    if name == "commit":
        choices, _, ids = arguments
        return [*choices, ids]
    return list(result) if name in ("add_norm", "top_tokens") else [result]


def _copy(arguments: Arguments, upcast: bool = False) -> Arguments:
    def copy(tensor: Tensor) -> Tensor:
        dtype = torch.float32 if upcast and tensor.is_floating_point() else tensor.dtype
        return tensor.new_empty_strided(tensor.shape, tensor.stride(), dtype=dtype).copy_(tensor)

    return tuple(copy(item) if isinstance(item, Tensor) else item for item in arguments)


def _graph_seconds(function: Callable[..., object], arguments: Arguments) -> float:
    """The median over replays of a graph whose calls each have their own copy of the inputs."""
    device = arguments[0].device
    copies = [_copy(arguments) for _ in range(CALLS_PER_GRAPH)]
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=device)
    with torch.cuda.device(device):
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*copies[0])  # Compiling and loading may not happen during capture.
        with torch.cuda.graph(graph, stream=stream):
            for copy in copies:
                function(*copy)

        event = partial(torch.cuda.Event, enable_timing=True)
        start, stop = event(), event()
        milliseconds: list[float] = []
        for _ in range(REPLAYS):
            flush.zero_()
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            milliseconds.append(start.elapsed_time(stop))
    return statistics.median(milliseconds) / 1000 / CALLS_PER_GRAPH


def _eager_seconds(function: Callable[..., object], arguments: Arguments) -> float:
    """One call on the CPU, which only shows that the benchmark runs."""
    copy = _copy(arguments)
    began = time.perf_counter()
    function(*copy)
    return time.perf_counter() - began
