"""The CPU's back end: a whole pass in one native call, in int8. No torch."""

import hashlib
import inspect
import mmap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from numpy.typing import NDArray

from midspan.core.completion import Progress
from midspan.engine.models.causal_adapter import Adapters, Arrays
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.models.numpy_llama import NumpyPass
from midspan.engine.models.vocabulary import NEVER
from midspan.engine.runner.batch import Batch, Logprobs, Segment
from midspan.engine.runner.native_cache import cached
from midspan.engine.runner.native_weights import pack_model, shape_of, sink_tokens
from midspan.kernels.cpu import compiler
from midspan.kernels.cpu.attention import KEY_TILE
from midspan.kernels.cpu.compiler import Forward, Processor, compile_forward
from midspan.kernels.cpu.forward import most_phases
from midspan.kernels.cpu.layout import ACTIVATIONS, CHOICE, GROUP, LANES, SEEN, rotations
from midspan.kernels.cpu.targets import Target
from midspan.kernels.cpu.team import Team


class NativeBackend:
    """`threads` is asked before each pass. `folder` keeps the packed weights and the compiled
    kernels. `target` is the processor's fastest, unless given."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        adapters: Adapters,
        slots: int,
        folder: Path,
        threads: Callable[[], int],
        progress: Progress = lambda message, fraction: None,
        target: Target | None = None,
    ) -> None:
        processor, source = Processor.host(), source_digest()
        self.target = target = target or processor.targets[0]
        self.slots, self._threads, self._team = slots, threads, Team()
        self.max_masks = adapters.max_masks
        with checkpoint.reading():
            weights = LlamaWeights(checkpoint, adapters)
            shape = shape_of(weights)
            key: object = source, shape, weights_identity(weights)
            model = cached(folder, "weights", key, lambda: pack_model(weights, shape, progress))
            self._shape, self._theta, self._embed = shape, weights.theta, weights.embedder()
        key = source, shape, processor, target.name, llvmlite.__version__
        code = cached(folder, "kernels", key, lambda: compile_forward(shape, target, processor))
        self._forward = Forward(code.tobytes())

        cache_bytes = shape.layers * shape.kv_heads * shape.cached.itemsize
        hidden_bytes = shape.width // GROUP * ACTIVATIONS.itemsize
        self.slot_bytes = cache_bytes + hidden_bytes
        self._true_vocabulary = len(checkpoint.token_kinds)
        padding = (0, shape.vocabulary - self._true_vocabulary)
        self._lasting: Arrays = {
            "model": model,
            "ranks": np.pad(np.array(checkpoint.vocabulary.ranks, np.int32), padding),
            "kinds": np.pad(
                np.array(checkpoint.token_kinds, np.int32), padding, constant_values=NEVER
            ),
            "cache": untouched(slots * cache_bytes),
            "hidden": untouched(slots * hidden_bytes),
        }
        # In a diffusion model the first row sees all the others, so it cannot be had in advance.
        sinks = sink_tokens(weights) if checkpoint.is_causal else []
        self._sinks = {token: n for n, token in enumerate(sinks)}
        self._room = (0, 0)
        self._addresses: dict[str, int] = {}

    def run(self, batch: Batch) -> Logprobs:
        shape, rows, threads = self._shape, len(batch.tokens), max(1, self._threads())
        self._check(batch)
        self._make_room(rows, threads)
        stream = self._lasting["stream"].view(np.float32).reshape(-1, shape.width)
        stream[:rows, : shape.true_width] = self._embed(batch.tokens)
        segments = [
            Segment(one.rows, as_ints(one.keys), np.ascontiguousarray(one.visible, np.bool_))
            for one in batch.segments
        ]
        tiles, seen_count = self._tiles(segments)
        tokens = batch.tokens.tolist()
        masks = [row for row, token in enumerate(tokens) if token < 0]
        sinks = [
            self._sinks.get(token, -1) if position == 0 else -1
            for token, position in zip(tokens, batch.positions.tolist(), strict=True)
        ]
        phases = most_phases(shape, len(batch.queries))
        arrays: Arrays = {
            "tokens": as_ints(batch.tokens),
            "slots": as_ints(batch.slots),
            "sinks": np.array(sinks, np.int32),
            "queries": as_ints(batch.queries),
            "rotations": rotations(shape, self._theta, batch.positions),
            "tiles": tiles,
            "seen": np.empty(seen_count, SEEN),
            "choices": np.empty(len(batch.queries), CHOICE),
            "counters": np.zeros((threads + 1, phases), np.int64),
        }
        fields = self._addresses | addresses(arrays)
        fields |= {"threads": threads, "slot_count": self.slots, "rows": rows, "phases": phases}
        fields |= {"tile_count": len(tiles), "query_count": len(batch.queries)}
        fields["first_mask"] = masks[0] if masks else 0
        fields["mask_rows"] = masks[-1] + 1 - masks[0] if masks else 0
        job = np.array([fields[name] for name in shape.job.names or ()], np.int64)
        forward, address = self._forward, job.ctypes.data
        # A worker that wakes after the pass still reads the job and its counters.
        self._team.run(lambda *turn, _=(job, arrays): forward(address, *turn), threads)
        return Logprobs(*(arrays["choices"][name] for name in Logprobs._fields))

    def _check(self, batch: Batch) -> None:
        """Native code checks no index."""
        slots = [batch.slots, batch.queries[:, 0], *(one.keys for one in batch.segments)]
        for name, indices, limit in (
            ("slot", np.concatenate(slots), self.slots),
            ("target", batch.queries[:, -1], self._true_vocabulary),
        ):
            if indices.astype(np.uint32).max(initial=0) >= limit:
                raise IndexError(f"a {name} is not between 0 and {limit - 1}")

    def _make_room(self, rows: int, threads: int) -> None:
        if rows > self._room[0] or threads > self._room[1]:
            self._room = max(2 * rows, self._room[0], 1), max(threads, self._room[1])
            for name, (element, count) in self._shape.buffers(*self._room).items():
                self._lasting[name] = untouched(element.itemsize * count)
            self._addresses = addresses(self._lasting)

    def _tiles(self, segments: Sequence[Segment]) -> tuple[NDArray[np.int64], int]:
        """returns: [tiles, TILE's fields], and the room that their lists of keys need"""
        tiles, seen_count, sharing = [], 0, self._shape.sharing
        for rows, keys, visible in segments:
            segment = keys.ctypes.data, len(keys), visible.ctypes.data, rows.start, visible.shape[1]
            stop = rows.stop * sharing
            for lane in range(rows.start * sharing, stop, LANES):
                tiles.append((lane, min(lane + LANES, stop), *segment, seen_count, 0))
                seen_count += len(keys) + 3 * KEY_TILE
        return np.array(tiles, np.int64), seen_count


def as_ints(array: NDArray[Any]) -> NDArray[np.int32]:
    return np.ascontiguousarray(array, np.int32)


def addresses(arrays: Arrays) -> dict[str, int]:
    return {name: array.ctypes.data for name, array in arrays.items()}


def untouched(size_bytes: int) -> NDArray[np.uint8]:
    """Zeros that take memory a page at a time. numpy's own would take 2 MB at the first touch."""
    return np.frombuffer(mmap.mmap(-1, max(size_bytes, 1), access=mmap.ACCESS_COPY), np.uint8)


def source_digest() -> str:
    """A hash of the code that packs weights and compiles kernels."""
    paths = sorted(Path(compiler.__file__).parent.glob("*.py"))
    paths += [Path(inspect.getfile(one)) for one in (LlamaWeights, NumpyPass, shape_of)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def weights_identity(weights: LlamaWeights) -> str:
    """The fingerprint is only a sample, and quantised copies share it, so the files count too."""
    checkpoint = weights.checkpoint
    files = sorted({tensor.path for tensor in checkpoint.tensors.values()})
    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    facts = checkpoint.fingerprint, stamps, checkpoint.markers, weights.theta, sink_tokens(weights)
    digest = hashlib.sha256(repr(facts).encode())
    for adapter in filter(None, weights.adapters):
        digest.update(repr((adapter.kind, adapter.card.get("markers"))).encode())
        for _, tensor in sorted(adapter.tensors.items()):
            digest.update(tensor.tobytes())
    return digest.hexdigest()
