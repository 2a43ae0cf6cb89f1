"""int8 matrix products. A quad of one row's activations is broadcast against a line of weights, so
each lane owns an output and nothing is summed across lanes."""

from typing import Any

from midspan.kernels.cpu.builder import F32, I64, Code, Index, Ref, Value, array, joined, pointer
from midspan.kernels.cpu.layout import ACTIVATIONS, LINE, PANEL, PLANES, STEPS
from midspan.kernels.cpu.targets import Target

PLANE_GROUP = array(LINE, STEPS // PLANES)
"""A plane's share of one group of one panel."""
PREFETCH_BYTES = 512


def define_tile(module: Any, target: Target, rows: int, panels: int) -> Code:
    """totals[row] = the products of `panels` adjacent panels with `rows` rows.

    In each plane it prefetches from `lead` bytes after their start, `pace` bytes a group.
    """
    outputs = panels * PANEL
    weights, results = pointer(PLANE_GROUP), pointer(array(F32, outputs))
    parameters = weights, I64, I64, pointer(ACTIVATIONS), I64, results, I64, I64
    with Code(module, f"tile_{rows}x{panels}", *parameters) as code:
        first, plane_bytes, groups, activations, stride, totals, lead, pace = code.arguments
        for row in range(rows):
            totals[row].store([0] * outputs)
        with code.range(groups) as group:
            inputs = [activations[group * stride][row] for row in range(rows)]
            ahead = lead + group * (pace - PLANE_GROUP.itemsize)

            def load_lines(step: int) -> Value:
                plane, line = divmod(step, STEPS // PLANES)
                place = first[group].at_byte(plane * plane_bytes, first.dtype)
                for panel in range(panels):
                    place.at_byte(ahead, PLANE_GROUP)[line * panels + panel].prefetch()
                return joined([place[n * groups][line].load(LINE.itemsize) for n in range(panels)])

            steps = map(load_lines, range(STEPS))
            for row, sums in enumerate(target.group_sums(steps, inputs, outputs)):
                scaled = sums.to(F32) * inputs[row].scale.load()
                totals[row].store(totals[row].load(outputs) + scaled)
    return code


def define_multiply(module: Any, target: Target, panels: int) -> Code:
    """So many panels stay in the first-level cache while tiles of rows take turns at them. Each
    fetches its share of the next ones, so memory is read at an even pace, behind the arithmetic."""
    outputs, group_bytes = panels * PANEL, panels * PLANE_GROUP.itemsize
    tiles = [define_tile(module, target, rows + 1, panels) for rows in range(target.tile_rows)]
    weights = pointer(PLANE_GROUP), pointer(F32), I64, I64, I64
    rest = pointer(ACTIVATIONS), I64, I64, pointer(F32), I64, I64
    with Code(module, "multiply", *weights, *rest) as code:
        lines, scales, plane_bytes, panel_count, groups = code.arguments[: len(weights)]
        activations, stride, rows, out, out_stride, adds = code.arguments[len(weights) :]
        totals = code.local(array(F32, target.tile_rows, outputs))
        tile_count = (rows + target.tile_rows - 1) // target.tile_rows
        fewest, longer_tiles = rows // tile_count, rows % tile_count
        pace = (tile_count + group_bytes - 1) // tile_count
        lead = (tile_count > 1).select(groups * group_bytes, 0) + PREFETCH_BYTES
        with code.range(panel_count, step=panels) as panel, code.range(tile_count) as tile:
            first = tile * fewest + tile.min(longer_tiles)
            size = fewest + (tile < longer_tiles).to(I64)
            ahead = lead + tile * groups * pace
            operands = lines[panel * groups], plane_bytes, groups, activations[first], stride
            for tile_rows, function in enumerate(tiles, 1):
                with code.when(size.equals(tile_rows)):
                    code.call(function, *operands, totals, ahead, pace)
            with code.range(size) as row:
                place = out[(first + row) * out_stride + panel * PANEL]
                products = totals[row].load(outputs) * scales[panel * PANEL].load(outputs)
                place.store((adds > 0).select(place.load(outputs) + products, products))
    return code


class Multiply:
    """Few rows wait for memory, which is read fastest a panel at a time. Many wait for loads of
    their activations, and with two panels each load serves twice the products."""

    def __init__(self, module: Any, target: Target) -> None:
        self._tile_rows = target.tile_rows
        self._for_few = self._for_many = define_multiply(module, target, 1)
        if target.tile_panels > 1:
            self._for_many = define_multiply(module, target, target.tile_panels)

    def __call__(
        self,
        code: Code,
        matrix: Ref,
        outputs: tuple[Value, Value],
        inputs: Ref,
        stride: Index,
        rows: Value,
        out: Ref,
        adds: bool = False,
    ) -> None:
        """inputs: [groups, stride] -> out: the first of `rows` arrays, for a range of `outputs`"""
        (first, stop), plane = outputs, matrix.lines[0]
        weights = plane[first // PANEL], matrix.scales[first], plane.dtype.itemsize
        sizes = (stop - first) // PANEL, plane.dtype.shape[1]
        rest = inputs, stride, rows, out, out.dtype.shape[0], int(adds)
        with code.when(rows <= self._tile_rows):
            code.call(self._for_few, *weights, *sizes, *rest)
        with code.when(rows > self._tile_rows):
            code.call(self._for_many, *weights, *sizes, *rest)
