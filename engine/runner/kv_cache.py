"""Which token is in which slot: a tree of all the texts that the cache holds, as in SGLang.

Texts that begin alike share their slots, such as two keystrokes or two drafts. Each cache salt has
a tree of its own, as in vLLM, so that no client can time its guesses at another's text.
Nothing is ever copied or moved. The tensors are the back end's.
"""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import ne

import numpy as np
from numpy.typing import ArrayLike

from midspan.engine.runner.batch import Ints

Parent = int | str
"""The slot of the token before or, for a text's first token, the cache salt."""
Edge = tuple[Parent, int]
"""A parent, and the token after it."""
NO_SLOTS = np.zeros(0, np.int32)
NEVER_USED = -1
PROMPT_GRACE_PASSES = 4096
"""A prompt outlives the drafts of this many later passes, since most drafts are refused."""
RECENT_PASSES = 16
"""Slots used within this many passes are evicted last: the next keystroke may need them."""
EXTRA_EVICTED_SHARE = 1 / 16


class KVCache:
    def __init__(self, slots: int) -> None:
        self._slots: dict[Edge, int] = {}
        self._edges: list[Edge | None] = [None] * slots
        self._positions = np.zeros(slots, np.int32)
        self._used_at = np.full(slots, NEVER_USED)
        self._grace_until = np.zeros(slots, np.int64)
        self._free = list(range(slots))[::-1]
        self._passes = 0
        self._last_prompt: tuple[str, Sequence[int], Ints] = "", (), NO_SLOTS
        """Its salt, its tokens and their slots. The next prompt mostly starts like it."""

    @property
    def held_slots(self) -> int:
        return len(self._slots)

    def match(self, prompt: Sequence[int], cache_salt: str = "") -> Ints:
        """The slots of as many of the prompt's first tokens as are held."""
        last_salt, last, slots = self._last_prompt
        slots = slots[: first_difference(prompt, last) if cache_salt == last_salt else 0]
        if more := self.walk(prompt[len(slots) :], last_parent(slots, cache_salt)):
            slots = np.concatenate([slots, more], dtype=np.int32)
        self._last_prompt = cache_salt, prompt, slots
        return slots

    def walk(self, tokens: Sequence[int], parent: Parent) -> list[int]:
        """The slots of as many leading `tokens` as are held after `parent`."""
        slots, find = [], self._slots.get
        for token in tokens:
            if (slot := find((parent, token))) is None:
                break
            slots.append(parent := slot)
        return slots

    def begin_pass(self) -> None:
        self._passes += 1

    def pin(self, slots: ArrayLike, is_prompt: bool) -> None:
        """Protects slots from eviction in this pass. The caller must pin their ancestors too."""
        places = np.asarray(slots, np.intp)
        self._used_at[places] = self._passes
        if is_prompt:
            self._grace_until[places] = self._passes + PROMPT_GRACE_PASSES

    def reserve(self, count: int) -> list[int] | None:
        """`count` slots, if evicting the stalest frees enough. The caller must `add` to them."""
        if len(self._free) < count:
            idle = np.flatnonzero((self._used_at != NEVER_USED) & (self._used_at < self._passes))
            # A token is kept at least as long as any that follows it, so leaves go first.
            is_recent = self._used_at[idle] > self._passes - RECENT_PASSES
            kept_until = np.maximum(self._used_at[idle], self._grace_until[idle])
            order = np.lexsort((-self._positions[idle], kept_until, is_recent))
            wanted = count - len(self._free) + int(EXTRA_EVICTED_SHARE * len(self._edges))
            self.release(idle[order[:wanted]].tolist())
        return [self._free.pop() for _ in range(count)] if len(self._free) >= count else None

    def add(self, slots: list[int], edges: Iterable[Edge], positions: list[int]) -> None:
        """The slots are pinned. The pass must fill them, or else `release` them."""
        for slot, edge in zip(slots, edges, strict=True):
            if edge[1] >= 0:  # A mask depends on the rest of its block, so nobody else may find it.
                self._slots[edge], self._edges[slot] = slot, edge
        places = np.array(slots, np.intp)
        self._positions[places] = positions
        self._used_at[places] = self._grace_until[places] = self._passes

    def release(self, slots: Sequence[int]) -> None:
        """Frees only these slots. The caller must include all their descendants."""
        for slot in slots:
            if edge := self._edges[slot]:
                del self._slots[edge]
                self._last_prompt = "", (), NO_SLOTS
            self._edges[slot], self._used_at[slot] = None, NEVER_USED
        # The lowest come first, so that memory that was never needed is never touched.
        self._free += sorted(slots, reverse=True)

    def clear(self) -> None:
        self.release(list(self._slots.values()))


def last_parent(slots: Ints, cache_salt: str) -> Parent:
    return int(slots[-1]) if len(slots) else cache_salt


def first_difference(one: Sequence[int], other: Sequence[int]) -> int:
    """Or the shorter one's length. No Python code runs for a token, as a prompt has thousands."""
    if one == other:
        return len(one)
    differences = compress(count(), map(ne, one, other))
    return next(differences, min(len(one), len(other)))
