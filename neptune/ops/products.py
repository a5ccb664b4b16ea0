"""Products of small matrices in numba, for kernels that go on with the result while it is in the cache."""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from neptune.ops.simd import INTERNAL, Lanes, fused, intrinsic, spread

COLUMNS = 16
"""Results are made so many columns at a time, and arrays need room for whole runs of them."""
_ROWS = 12 if binding.get_host_cpu_features().get("avx512f") else 6
"""Twelve registers of sums keep the multipliers busy, and leave some for the factors."""


def padded_size(size: int) -> int:
    return -(-size // COLUMNS) * COLUMNS


@intrinsic(prefer_literal=True)
def _tile(typing: Any, out: Any, left: Any, right: Any, corner: Any, depth: Any, adds: Any, rows: Any) -> Any:
    """`rows` by `COLUMNS` values of the product, from the (row, column) `corner` on, summed in registers."""
    lanes = Lanes(types.float32, COLUMNS)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.get_value_type(lanes)
        row, column = cgutils.unpack_tuple(builder, args[3])
        own_rows = [builder.add(row, row.type(offset)) for offset in range(rows.literal_value)]

        def place(number: int, *index: Any) -> Any:
            array = context.make_array(signature.args[number])(context, builder, args[number])
            pointer = cgutils.get_item_pointer(context, builder, signature.args[number], array, list(index))
            return pointer if number == 1 else builder.bitcast(pointer, vector.as_pointer())

        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in own_rows]
        with builder.if_then(args[5]):
            for total, own in zip(sums, own_rows, strict=True):
                builder.store(builder.load(place(0, own, column), align=4), total)
        with cgutils.for_range(builder, args[4]) as loop:
            values = builder.load(place(2, loop.index, column), align=4)
            for total, own in zip(sums, own_rows, strict=True):
                factor = spread(context, builder, builder.load(place(1, own, loop.index)), types.float32, lanes)
                builder.store(fused(builder, values, factor, builder.load(total)), total)
        for total, own in zip(sums, own_rows, strict=True):
            builder.store(builder.load(total), place(0, own, column), align=4)

    return types.void(out, left, right, corner, depth, types.boolean, rows), emit


@numba.njit("void(f4[:, ::1], f4[:, :], f4[:, ::1], i8, i8, i8, b1)", _nrt=False, cache=True, **INTERNAL)  # type: ignore[call-overload]
def product(
    out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, depth: int, columns: int, adds: bool
) -> None:
    """Set `out` to left @ right within these sizes, or add that to it. A row's bits do not depend on the others."""
    for column in range(0, columns, COLUMNS):
        row = 0
        while row + _ROWS <= rows:
            _tile(out, left, right, (row, column), depth, adds, _ROWS)
            row += _ROWS
        while row + 4 <= rows:
            _tile(out, left, right, (row, column), depth, adds, 4)
            row += 4
        while row + 2 <= rows:
            _tile(out, left, right, (row, column), depth, adds, 2)
            row += 2
        if row < rows:
            _tile(out, left, right, (row, column), depth, adds, 1)
