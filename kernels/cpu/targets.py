"""Instruction sets. Each sums the same integers; they differ only in how."""

from collections.abc import Iterator, Sequence

from midspan.kernels.cpu.builder import I8, I16, I32, I64, Code, Ref, Value, joined
from midspan.kernels.cpu.layout import PANEL

PAUSE_ATOMICS = 4
"""Where no instruction pauses, these take about as long, and cannot be optimised away."""


class Target:
    """The portable form, for any processor that LLVM knows."""

    name = "portable"
    features: tuple[str, ...] = ()
    tile_rows, tile_panels = 2, 1
    """Rows and panels whose sums fit in the registers beside a line of weights."""
    register_bits = 256

    def offset(self, by_channel: Value) -> Value:
        """What takes the weights' 128 out of a group's sum, from a quad's four shares of it."""
        return by_channel.sum()

    def group_sums(self, steps: Iterator[Value], rows: Sequence[Ref], outputs: int) -> list[Value]:
        """steps: each quad's unsigned weights [outputs * QUAD]; rows: ACTIVATIONS

        returns: I32 [outputs] for each row
        """
        sums = [row.offset.load().spread(outputs) for row in rows]
        for step, weights in enumerate(steps):
            for index, row in enumerate(rows):
                quads = row.quads[step].load().spread(outputs).view(I8)
                sums[index] = self.step(sums[index], weights, quads)
        return sums

    def step(self, sums: Value, weights: Value, quads: Value) -> Value:
        """Adds four products to each lane of `sums`."""
        weights, quads = weights.view(I16), quads.view(I16)
        even = self.pair_dot(weights & 255, (quads << 8) >> 8)
        return sums + even + self.pair_dot((weights >> 8) & 255, quads >> 8)

    def pair_dot(self, left: Value, right: Value) -> Value:
        """I16 [2 * n] -> I32 [n]"""
        products = left.to(I32) * right.to(I32)
        return products[::2] + products[1::2]

    def settled(self, sums: Value) -> Value:
        """Keeps LLVM from turning a chain of sums into a tree, which would spill registers."""
        return sums

    def pause(self, code: Code) -> None:
        """One turn of a spin."""
        waste = code.variable(0)
        for _ in range(PAUSE_ATOMICS):
            waste.place.fetch_add(1)


def by_register(name: str, bits: int, like: Value, *operands: Value) -> Value:
    """Applies an instruction to each register's worth of the operands. The result is `like`."""
    count = like.lanes * like.dtype.itemsize * 8 // bits

    def part(whole: Value, index: int) -> Value:
        return whole[index * whole.lanes // count : (index + 1) * whole.lanes // count]

    parts = ([part(operand, index) for operand in operands] for index in range(count))
    return joined([like.code.intrinsic(name, like.dtype, like.lanes // count, *p) for p in parts])


class X86(Target):
    def bits_for(self, value: Value) -> int:
        return min(self.register_bits, value.lanes * value.dtype.itemsize * 8)

    def pair_dot(self, left: Value, right: Value) -> Value:
        bits = self.bits_for(left)
        name = {256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return by_register(f"llvm.x86.{name}", bits, left.view(I32), left, right)

    def settled(self, sums: Value) -> Value:
        lanes = self.bits_for(sums) // 8 // sums.dtype.itemsize
        return joined([sums[n : n + lanes].pinned("v") for n in range(0, sums.lanes, lanes)])

    def pause(self, code: Code) -> None:
        code.intrinsic("llvm.x86.sse2.pause", None, 0)


class Avx2(X86):
    """Sums a group in 16 bits. Partial sums may wrap; `quantise.py` sees that the whole fits."""

    name, tile_rows, byte_dot = "avx2", 6, "llvm.x86.avx2.pmadd.ub.sw"
    features: tuple[str, ...] = ("avx2", "fma")

    def offset(self, by_channel: Value) -> Value:
        return (by_channel[::2] + by_channel[1::2]).to(I16).view(I32)

    def group_sums(self, steps: Iterator[Value], rows: Sequence[Ref], outputs: int) -> list[Value]:
        halves = [sums.view(I16) for sums in super().group_sums(steps, rows, outputs)]
        return [self.pair_dot(sums, sums.code.value([1] * sums.lanes, I16)) for sums in halves]

    def step(self, sums: Value, weights: Value, quads: Value) -> Value:
        halves = sums.view(I16)
        halves += by_register(self.byte_dot, self.register_bits, halves, weights, quads)
        return self.settled(halves).view(I32)


class Avx512(Avx2):
    name, tile_rows, byte_dot = "avx512", 12, "llvm.x86.avx512.pmaddubs.w.512"
    features, register_bits = ("avx2", "fma", "avx512vl", "avx512bw"), 512


class AvxVnni(X86):
    name, tile_rows = "avx-vnni", 6
    features: tuple[str, ...] = ("avx2", "fma", "avxvnni")

    def step(self, sums: Value, weights: Value, quads: Value) -> Value:
        bits = self.register_bits
        return by_register(f"llvm.x86.avx512.vpdpbusd.{bits}", bits, sums, sums, weights, quads)


class Avx512Vnni(AvxVnni):
    name, features = "avx512-vnni", (*Avx512.features, "avx512vnni")
    tile_rows, tile_panels, register_bits = 6, 2, 512


class ArmDot(Target):
    """`sdot` takes signed weights, so they lose their 128 as they are loaded."""

    name, features, tile_rows = "arm-dotprod", ("dotprod",), 5

    def offset(self, by_channel: Value) -> Value:
        return by_channel.code.value(0, I32)

    def step(self, sums: Value, weights: Value, quads: Value) -> Value:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return by_register(name, 128, sums, sums, weights ^ -128, quads)


class ArmMatrix(Target):
    """`usmmla` multiplies two outputs by two rows, over two quads: twice the work of `sdot`."""

    name, features, tile_rows = "arm-i8mm", ("dotprod", "i8mm"), 4

    def group_sums(self, steps: Iterator[Value], rows: Sequence[Ref], outputs: int) -> list[Value]:
        if len(rows) == 1:
            return super().group_sums(steps, rows, outputs)
        pairs = [(rows[n], rows[min(n + 1, len(rows) - 1)]) for n in range(0, len(rows), 2)]
        # A pair's sums are [PANEL, 2 rows].
        sums = [interleaved(*(row.offset.load().spread(PANEL) for row in pair)) for pair in pairs]
        for octet, (low, high) in enumerate(zip(steps, steps, strict=True)):
            weights = interleaved(low.view(I32), high.view(I32)).view(I8)
            for index, pair in enumerate(pairs):
                octets = (row.quads[2 * octet].view(I64).load().spread(PANEL // 2) for row in pair)
                operands = sums[index], weights, interleaved(*octets).view(I8)
                name = "llvm.aarch64.neon.usmmla.v4i32.v16i8"
                sums[index] = by_register(name, 128, sums[index], *operands)
        return [sums[n // 2][n % 2 :: 2] for n in range(len(rows))]

    def step(self, sums: Value, weights: Value, quads: Value) -> Value:
        return by_register("llvm.aarch64.neon.usdot.v4i32.v16i8", 128, sums, sums, weights, quads)


def interleaved(even: Value, odd: Value) -> Value:
    return even.shuffle([n + side for n in range(even.lanes) for side in (0, even.lanes)], odd)


TARGETS = (Avx512Vnni(), AvxVnni(), Avx512(), Avx2(), ArmMatrix(), ArmDot(), Target())
"""Fastest first."""
