"""int8 matrix products. A quad of one row's activations is broadcast against a line of weights, so
each lane owns an output and nothing is summed across lanes."""

from typing import Any

from midspan.kernels.cpu.builder import F32, I8, I64, Code, Index, Ref, Value, array, pointer
from midspan.kernels.cpu.layout import ACTIVATIONS, LINE, PANEL, PLANES, STEPS
from midspan.kernels.cpu.targets import Target

PLANE_GROUP = array(LINE, STEPS // PLANES)
"""A plane's share of one group of one panel."""
PREFETCH_BYTES = 512


def define_tile(module: Any, target: Target, rows: int) -> Code:
    """totals[row] = one panel's products with `rows` rows.

    In each plane it prefetches from `lead` bytes after the panel's start, `pace` bytes a group.
    """
    weights, results = pointer(PLANE_GROUP), pointer(array(F32, PANEL))
    parameters = weights, I64, I64, pointer(ACTIVATIONS), I64, results, I64, I64
    with Code(module, f"tile_{rows}", *parameters) as code:
        panel, plane_bytes, groups, activations, stride, totals, lead, pace = code.arguments
        for row in range(rows):
            totals[row].store([0] * PANEL)
        with code.range(groups) as group:
            inputs = [activations[group * stride][row] for row in range(rows)]
            ahead = lead + group * (pace - PLANE_GROUP.itemsize)

            def load_line(step: int) -> Value:
                plane, line = divmod(step, STEPS // PLANES)
                place: Ref = panel[group].at_byte(plane * plane_bytes, PLANE_GROUP)[line]
                place.at_byte(ahead, I8).prefetch()
                return place.load(LINE.itemsize)

            for row, sums in enumerate(target.group_sums(map(load_line, range(STEPS)), inputs)):
                scaled = sums.to(F32) * inputs[row].scale.load()
                totals[row].store(totals[row].load(PANEL) + scaled)
    return code


class Multiply:
    """A panel stays in the first-level cache while tiles of rows take turns at it. Each fetches
    its share of the next panel, so memory is read at an even pace, behind the arithmetic."""

    def __init__(self, module: Any, target: Target) -> None:
        tiles = {rows: define_tile(module, target, rows) for rows in range(1, target.tile_rows + 1)}
        weights = pointer(PLANE_GROUP), pointer(F32), I64, I64, I64
        rest = pointer(ACTIVATIONS), I64, I64, pointer(F32), I64, I64
        with Code(module, "multiply", *weights, *rest) as code:
            lines, scales, plane_bytes, panels, groups = code.arguments[: len(weights)]
            activations, stride, rows, out, out_stride, adds = code.arguments[len(weights) :]
            totals = code.local(array(F32, target.tile_rows, PANEL))
            tile_count = (rows + target.tile_rows - 1) // target.tile_rows
            fewest, longer_tiles = rows // tile_count, rows % tile_count
            pace = (tile_count + PLANE_GROUP.itemsize - 1) // tile_count
            lead = (tile_count > 1).select(groups * PLANE_GROUP.itemsize, 0) + PREFETCH_BYTES
            with code.range(panels) as panel, code.range(tile_count) as tile:
                first = tile * fewest + tile.min(longer_tiles)
                size = fewest + (tile < longer_tiles).to(I64)
                ahead = lead + tile * groups * pace
                operands = lines[panel * groups], plane_bytes, groups, activations[first], stride
                for tile_rows, function in tiles.items():
                    with code.when(size.equals(tile_rows)):
                        code.call(function, *operands, totals, ahead, pace)
                with code.range(size) as row:
                    place = out[(first + row) * out_stride + panel * PANEL]
                    products = totals[row].load(PANEL) * scales[panel * PANEL].load(PANEL)
                    with code.when(adds > 0):
                        place.store(place.load(PANEL) + products)
                    with code.when(adds.equals(0)):
                        place.store(products)
        self._function = code

    def __call__(
        self,
        code: Code,
        matrix: Ref,
        outputs: tuple[Value, Value],
        inputs: Ref,
        stride: Index,
        rows: Index,
        out: Ref,
        adds: bool = False,
    ) -> None:
        """inputs: [groups, stride] -> out: the first of `rows` arrays, for a range of `outputs`"""
        (first, stop), plane = outputs, matrix.lines[0]
        weights = plane[first // PANEL], matrix.scales[first], plane.dtype.itemsize
        sizes = (stop - first) // PANEL, plane.dtype.shape[1]
        rest = inputs, stride, rows, out, out.dtype.shape[0], int(adds)
        code.call(self._function, *weights, *sizes, *rest)
