"""Attention through a list of slots, with 16-bit queries, keys and values.

A tile is LANES (row, head) pairs that share a KV head. Scores put a pair in each lane and broadcast
the key, so keys may lie anywhere and nothing is transposed. Values put channels in the lanes and
broadcast the probabilities. Both multiply 16-bit pairs, which is twice as fast as floats.
"""

import math
from functools import reduce

from midspan.kernels.cpu.builder import F32, I16, I32, I64, Code, Ref, Value, joined
from midspan.kernels.cpu.layout import BLOCK_KEYS, GROUP, LANES, Shape
from midspan.kernels.cpu.maths import exp, rounded
from midspan.kernels.cpu.quantise import NORM, TINY, store_activations
from midspan.kernels.cpu.targets import Target

KEY_TILE = 8
VALUE_CHANNELS, VALUE_REGISTERS = 16, 8
"""The values' sums fill so many registers. With fewer, each would wait for its last addition."""
LINE_BYTES = 64
ALL_LANES = 2**LANES - 1
# The order in which x86 interleaves two registers, which takes it one instruction for each half.
UNPACKED = (0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15)


def list_seen_keys(code: Code, shape: Shape, tile: Ref, seen: Ref) -> None:
    """Lists the keys that any lane sees, once for all layers, padded to whole key tiles."""
    seen, keys = seen[tile.first_seen.load()], tile.keys.follow()
    tail_keys, first_lane = tile.tail_keys.load(), tile.first_lane.load()
    shared = tile.key_count.load() - tail_keys
    with code.range(shared) as key:
        seen[key].slot.store(keys[key].load())
        seen[key].lane_bits.store(ALL_LANES)
    count = code.variable(shared)
    lanes = [(first_lane + lane).min(tile.stop_lane.load() - 1) for lane in range(LANES)]
    rows = [lane // shape.sharing - tile.first_row.load() for lane in lanes]
    visible = [tile.visible.follow()[row * tail_keys] for row in rows]
    with code.range(tail_keys) as key:
        bits = [row[key].load().to(I32) << lane for lane, row in enumerate(visible)]
        lane_bits = reduce(lambda left, right: left | right, bits)
        seen[count.get()].slot.store(keys[shared + key].load())
        seen[count.get()].lane_bits.store(lane_bits)
        count.add((lane_bits > 0).to(I64))
    tile.seen_count.store((count.get() + KEY_TILE - 1) & -KEY_TILE)
    with code.range(tile.seen_count.load() + 2 * KEY_TILE, start=count.get()) as key:
        seen[key].slot.store(keys.load())
        seen[key].lane_bits.store(0)


class TileAttention:
    """One tile against one KV head, by an online softmax over blocks of keys."""

    def __init__(self, code: Code, shape: Shape, target: Target, cache: Ref, scratch: Ref) -> None:
        self._code, self._shape, self._target, self._cache = code, shape, target, cache
        self._queries, self._query_scales = scratch.queries, scratch.query_scales
        self._scores, self._probabilities = scratch.scores, scratch.probabilities
        self._value_offsets, self._factors = scratch.value_offsets, scratch.factors
        self._outputs = scratch.outputs
        # So many pairs of channels lie side by side for each lane, to fill a register.
        self._pairs = target.register_bits // (32 * LANES)
        self._word = I32 if self._pairs == 1 else I64
        self._peak, self._total = code.variable(-1e30, F32, LANES), code.variable(0, F32, LANES)

    def attend(self, job: Ref, tile: Ref, kv_head: Value, smoothing: Ref) -> None:
        code, shape = self._code, self._shape
        first_lane = tile.first_lane.load()
        lanes = tile.stop_lane.load() - first_lane

        def row_and_head(lane: Value) -> tuple[Value, Value]:
            lane = first_lane + lane.min(lanes - 1)
            return lane // shape.sharing, kv_head * shape.sharing + lane % shape.sharing

        with code.range(LANES) as lane:
            row, head = row_and_head(lane)
            self._begin(lane, job.head_queries.follow()[row][head])
        seen, seen_count = job.seen.follow()[tile.first_seen.load()], tile.seen_count.load()
        with code.range(seen_count, step=BLOCK_KEYS) as first:
            count = (seen_count - first).min(BLOCK_KEYS)
            self._weigh(seen[first], count, self._score(seen[first], count))
            self._add_values(count, lanes)
        self._factors[0].store(1 / self._total.get())
        groups, rows = shape.head_dim // GROUP, job.rows.load()
        with code.range(lanes) as lane, code.range(groups) as part:
            row, head = row_and_head(lane)
            group = head * groups + part
            x = self._outputs[lane][part * GROUP].load(GROUP) * self._factors[0][lane].load()
            x *= smoothing[group * GROUP].load(GROUP)
            store_activations(self._target, x, job.attended.follow()[group * rows + row])

    def _begin(self, lane: Value, query: Ref) -> None:
        self._query_scales[lane].store(query.scale.load() * self._shape.true_head_dim**-0.5)
        for pair in range(0, self._shape.head_dim // 2, self._pairs):
            channels = query.levels[2 * pair].view(self._word).load()
            self._queries[pair].view(self._word)[lane].store(channels)
        self._outputs[lane].store([0] * self._shape.head_dim)

    def _score(self, seen: Ref, count: Value) -> Value:
        """Fills `_scores`, and returns each lane's highest so far."""
        code, peak = self._code, self._code.variable(self._peak.get(), F32, LANES)
        with code.range(count, step=KEY_TILE) as first:
            entries = [seen[first + key] for key in range(KEY_TILE)]
            keys = [self._cache[entry.slot.load()].key for entry in entries]
            sums = [code.variable(0, I32, LANES * self._pairs) for _ in keys]
            turn_pairs = self._shape.head_dim // 2 // KEY_TILE
            # Each turn prefetches one later slot. A whole tile's at once would stall the core.
            with code.range(KEY_TILE) as turn:
                later = self._cache[seen[first + turn + 2 * KEY_TILE].slot.load()]
                for offset in range(0, later.dtype.itemsize, LINE_BYTES):
                    later.at_byte(offset, I32).prefetch()
                for pair in (turn * turn_pairs + n for n in range(0, turn_pairs, self._pairs)):
                    queries = self._queries[pair].load(LANES * self._pairs).view(I16)
                    for key, total in zip(keys, sums, strict=True):
                        channels = key.levels[2 * pair].view(self._word).load().spread(LANES)
                        products = self._target.pair_dot(queries, channels.view(I16))
                        total.set(self._target.settled(total.get() + products))
            for index, (entry, key, total) in enumerate(zip(entries, keys, sums, strict=True)):
                dots = total.get() if self._pairs == 1 else total.get()[::2] + total.get()[1::2]
                scores = dots.to(F32) * self._query_scales.load(LANES) * key.scale.load()
                is_hidden = (entry.lane_bits.load() & [1 << n for n in range(LANES)]).equals(0)
                scores = is_hidden.select(code.value(-math.inf, F32), scores)
                self._scores[first + index].store(scores)
                peak.set(peak.get().max(scores))
        return peak.get()

    def _weigh(self, seen: Ref, count: Value, peak: Value) -> None:
        """From scores to 16-bit probabilities, each times its value's scale, two keys a lane."""
        code, decay = self._code, exp(self._peak.get() - peak)
        self._peak.set(peak)
        self._total.set(self._total.get() * decay)
        weight = code.variable(TINY, F32, LANES)
        with code.range(count) as key:
            probability = exp(self._scores[key].load(LANES) - peak)
            self._total.add(probability)
            offset = seen[key].slot.load().to(I64) * self._shape.cached.itemsize
            self._value_offsets[key].store(offset)
            weighted = probability * self._value(key).scale.load()
            self._scores[key].store(weighted)
            weight.add(weighted)
        inverse = NORM / weight.get()
        with code.range(count // 2) as pair:
            low, high = (rounded(self._scores[pair * 2 + n].load(LANES) * inverse) for n in (0, 1))
            self._probabilities[pair].store(low | (high << 16))
        self._factors[0].store(decay)
        self._factors[1].store(weight.get() * (1 / NORM))

    def _value(self, key: Value) -> Ref:
        return self._cache.at_byte(self._value_offsets[key].load(), self._shape.cached).value

    def _add_values(self, count: Value, lanes: Value) -> None:
        code = self._code
        lanes_at_once = VALUE_REGISTERS * self._target.register_bits // (32 * VALUE_CHANNELS)
        with (
            code.range(lanes, step=lanes_at_once) as first_lane,
            code.range(self._shape.head_dim, step=VALUE_CHANNELS) as channel,
        ):
            sums = [code.variable(0, I32, VALUE_CHANNELS) for _ in range(lanes_at_once)]
            with code.range(count // 2) as pair:
                values = [self._value(pair * 2 + n) for n in (0, 1)]
                both = joined([value.levels[channel].load(VALUE_CHANNELS) for value in values])
                both = both.shuffle([n + side for n in UNPACKED for side in (0, VALUE_CHANNELS)])
                for lane, total in enumerate(sums):
                    probabilities = self._probabilities[pair][first_lane + lane].load()
                    probabilities = probabilities.spread(VALUE_CHANNELS).view(I16)
                    total.add(self._target.pair_dot(both, probabilities))
            for lane, total in enumerate(sums):
                decay, scale = (self._factors[n][first_lane + lane].load() for n in (0, 1))
                place = self._outputs[first_lane + lane][channel]
                added = total.get().shuffle(UNPACKED).to(F32) * scale
                place.store(place.load(VALUE_CHANNELS) * decay + added)
