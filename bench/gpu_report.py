"""The GPU benchmark's figures as plain text."""

from collections.abc import Iterator
from typing import Any

from midspan.bench.serve_sweep import Cell, describe_sweep


def describe(report: dict[str, Any]) -> Iterator[str]:
    peaks = report["peaks"]
    gigabytes, teraflops = peaks["bytes_per_s"] / 1e9, peaks["flops_per_s"] / 1e12
    yield f"{report['route']}: {gigabytes:,.0f} GB/s, {teraflops:.0f} TFLOP/s\n"

    yield row("Kernel, in microseconds", "ours", "torch", "SDPA", "floor", "error")
    for kernel in report["kernels"]:
        times = (kernel[f"{side}seconds"] for side in ("", "reference_", "sdpa_", "floor_"))
        yield row(
            f"{kernel['kernel']}, {kernel['case']}",
            *("" if seconds is None else f"{seconds * 1e6:.1f}" for seconds in times),
            f"{kernel['error']:.0e}",
            "" if kernel["agrees"] else "WRONG",
        )
    yield f"\nA whole pass is within {report['distance_from_transformers']:.1%} of transformers'.\n"

    yield row("Replayed completion", "p50 ms", "floor", "x floor", "passes", "tokens/s")
    for timing in report["completions"]:
        ms, floor_ms = timing["p50_ms"], timing["floor_ms"]
        times = (f"{value:.1f}" for value in (ms, floor_ms, ms / floor_ms))
        yield row(timing["name"], *times, str(timing["passes"]), f"{timing['tokens_per_s']:.0f}")
    yield "\nClients that share the engine, each asking for a line with its length searched"
    yield from describe_sweep([Cell(**cell) for cell in report["clients"]])
    yield from report["problems"]
    yield "\nThe tokens are made up, so this says nothing of quality."


def row(title: str, *cells: str) -> str:
    return f"{title:52}{''.join(cell.rjust(9) for cell in cells)}".rstrip()
