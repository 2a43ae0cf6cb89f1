"""Capturing a pass as a CUDA graph, so that its hundreds of launches cost one."""

import gc
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

Launch = Callable[[], Tensor]
Capture = Callable[[Launch], Launch]
"""Gives a quicker way to launch the same work on the same buffers."""


class CaptureError(RuntimeError):
    """The work runs, but cannot be captured. The attempt has been undone."""


def uncaptured(launch: Launch) -> Launch:
    return launch


class GraphCapture:
    """All graphs share one memory pool, which is safe as a result is read before the next pass."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    @torch.inference_mode()  # torch cannot capture outside this mode once it has inside.
    def __call__(self, launch: Launch) -> Launch:
        # Triton compiles and cuBLAS allocates on first use, and neither may happen in a capture.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            launch()
        torch.cuda.current_stream().wait_stream(self._stream)

        graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # Freeing an unloaded model's graphs now would spoil the capture.
        try:
            # When a capture fails, `graph` does not restore the current stream. `stream` does.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
            ):
                result = launch()
        except RuntimeError as error:
            self._abandon_pool()
            raise CaptureError(str(error.__context__ or error)) from error
        finally:
            if was_collecting:
                gc.enable()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    def _abandon_pool(self) -> None:
        """torch 2.11 leaves its allocator in a failed capture, where it can free no memory."""
        device = torch.cuda.current_device()
        with suppress(RuntimeError):  # The first call raises if torch has already left the capture.
            torch._C._cuda_endAllocateToPool(device, self._pool)
            torch._C._cuda_releasePool(device, self._pool)
        self._pool = torch.cuda.graph_pool_handle()
