"""Fixed-width vectors for numba code, compiled to whatever SIMD instructions the CPU has.

LLVM vectorises plain loops only when it can rule out aliasing, and leaves masks and bit scans scalar. `Lanes` values
map straight to LLVM vectors instead. They support `+ - * / & < <= ==` with each other or a scalar on the right.
Arithmetic is IEEE: nothing is reordered, or fused outside `multiply_add`.
Loads and stores do not check bounds.

numba's cache watches only the file of the cached function: after a change here, delete `__pycache__`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # Its annotations would have callers pass the typing context themselves.
INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
"""Options for functions that only other compiled code calls. They compile faster without their wrappers."""
# Helpers allocate nothing, so they can go without reference counts, whose atomic updates would dominate short calls.
helper: Any = numba.njit(_nrt=False, forceinline=True, **INTERNAL)  # type: ignore[call-overload]


class Lanes(types.Type):
    """The numba type of `width` values of `dtype`: float32, int32 or boolean."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def spread(context: Any, builder: Any, value: Any, value_type: types.Type, lanes: Lanes) -> Any:
    """Repeat a scalar across `lanes`; vectors pass through."""
    if isinstance(value_type, Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, value_type, lanes.dtype), cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(cgutils.int32_t, lanes.width), None))


def _compare(symbol: str) -> Callable:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        is_float = isinstance(left.type.element, ir.FloatType)
        return (builder.fcmp_ordered if is_float else builder.icmp_signed)(symbol, left, right)

    return emit


def _arithmetic(name: str) -> Callable:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, f"f{name}" if isinstance(left.type.element, ir.FloatType) else name)(left, right)

    return emit


def _define_binary(function: Callable, emit: Callable, result_dtype: types.Type | None = None) -> None:
    @type_callable(function)
    def infer(context: Any) -> Callable:
        def result_type(left: types.Type, right: types.Type) -> Lanes | None:
            if isinstance(left, Lanes) and (right == left or isinstance(right, types.Number)):
                return Lanes(result_dtype or left.dtype, left.width)
            return None

        return result_type

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, args[0], spread(context, builder, args[1], signature.args[1], signature.args[0]))


def minimum(left: Any, right: Any) -> Any:
    """The smaller value in each lane. Compiled code only."""
    raise TypeError("minimum() can only be called from numba code.")


def maximum(left: Any, right: Any) -> Any:
    """The larger value in each lane. Compiled code only."""
    raise TypeError("maximum() can only be called from numba code.")


_define_binary(operator.add, _arithmetic("add"))
_define_binary(operator.sub, _arithmetic("sub"))
_define_binary(operator.mul, _arithmetic("mul"))
_define_binary(operator.truediv, _arithmetic("div"))
_define_binary(operator.and_, _arithmetic("and_"))
_define_binary(operator.lt, _compare("<"), types.boolean)
_define_binary(operator.le, _compare("<="), types.boolean)
_define_binary(operator.eq, _compare("=="), types.boolean)
_define_binary(minimum, lambda builder, left, right: builder.select(_compare("<")(builder, left, right), left, right))
_define_binary(maximum, lambda builder, left, right: builder.select(_compare(">")(builder, left, right), left, right))


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    """Point at the vector that starts at `array[index]`, the first two arguments of a load or store."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        typed_indices = list(zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1], strict=True))
    else:
        typed_indices = [(args[1], index_type)]
    indices = [context.cast(builder, index, kind, types.intp) for index, kind in typed_indices]
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` consecutive values from `array[index]` on. `width` is a constant."""
    lanes = Lanes(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, lanes), align=4)

    return lanes(array, index, width), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write `lanes` from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, lanes), align=4)

    return (types.void(array, index, lanes), emit) if array.dtype == lanes.dtype else None


@intrinsic(prefer_literal=True)
def repeat(typing: Any, value: Any, width: Any) -> Any:
    """`width` copies of a number, as float32 or int32. `width` is a constant, or lanes of that width."""
    count = width.width if isinstance(width, Lanes) else width.literal_value
    lanes = Lanes(types.float32 if isinstance(value, types.Float) else types.int32, count)
    return lanes(value, width), lambda context, builder, _, args: spread(context, builder, args[0], value, lanes)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `mask` holds, else `otherwise`. Either may be a scalar; two scalars give int32."""
    lanes = chosen if isinstance(chosen, Lanes) else Lanes(types.int32, mask.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *(spread(context, builder, args[i], signature.args[i], lanes) for i in (1, 2)))

    return lanes(mask, chosen, otherwise), emit


@intrinsic
def float_bits(typing: Any, floats: Any) -> Any:
    """The bits of float32 lanes as int32. Floats that are not negative keep their order."""
    lanes = Lanes(types.int32, floats.width)
    return lanes(floats), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(lanes))


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    """The reverse of `float_bits`."""
    lanes = Lanes(types.float32, bits.width)
    return lanes(bits), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(lanes))


def fused(builder: Any, *values: Any) -> Any:
    """Emit a multiply-add of three LLVM vectors."""
    kind = values[0].type
    name = f"llvm.fmuladd.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name), values)


@intrinsic
def multiply_add(typing: Any, lanes: Any, factor: Any, addend: Any) -> Any:
    """`lanes * factor + addend` in float32, as one instruction where the CPU has it. The last two may be scalars."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [spread(context, builder, *pair, lanes) for pair in zip(args, signature.args, strict=True)]
        return fused(builder, *values)

    return lanes(lanes, factor, addend), emit


@helper
def exp(powers: Any) -> Any:
    """e to float32 lanes, to two units of the last place. NaN stays NaN.

    Powers are held between -50 and 87, since products of subnormal floats can be a hundred times slower.
    """
    held = minimum(repeat(87.0, powers), maximum(repeat(-50.0, powers), powers))
    # Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the lowest bits.
    shifted = multiply_add(held, 1.4426950408889634, 12582912.0)
    whole = shifted - 12582912.0
    rest = multiply_add(whole, 2.12194440e-4, multiply_add(whole, -0.693359375, held))
    series = multiply_add(multiply_add(multiply_add(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    series = multiply_add(multiply_add(multiply_add(series, rest, 0.5), rest, 1.0), rest, 1.0)
    return series * from_bits((float_bits(shifted) + 127) * (1 << 23))


@intrinsic
def mask_bits(typing: Any, mask: Any) -> Any:
    """Up to 64 boolean lanes as the bits of an int64, lane 0 lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of an integer that is not zero."""
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


def _reduction(name: str) -> Any:
    @intrinsic
    def reduce(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = ir.FunctionType(cgutils.int32_t, [args[0].type])
            symbol = f"llvm.vector.reduce.{name}.v{lanes.width}i32"
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), args)

        return (types.int32(lanes), emit) if lanes.dtype == types.int32 else None

    return reduce


largest = _reduction("smax")
total = _reduction("add")
