"""Byte and bit intrinsics that numba does not emit by itself. LLVM lowers them for the host CPU."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

BYTE_VECTOR_WIDTH = 64  # lanes in one vector of uint8 scores
_INT1 = ir.IntType(1)
_INT8 = ir.IntType(8)
_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


def emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee_type: Any) -> Any:
    """Emit the address of the flat element `index` of `array`, as a pointer to `pointee_type`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee_type.as_pointer())


def emit_broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    """Emit a vector with `value` in every lane. An integer is truncated to the lane's width."""
    if isinstance(value.type, ir.IntType):
        value = builder.trunc(value, vector_type.element)
    vector = builder.insert_element(vector_type(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, vector_type.count)(None))


@intrinsic
def match_byte_range(_: Any, array: Any, index: Any, low: Any, span: Any) -> Any:
    """Return a bit mask of the 32 bytes from `index` that are nonzero and in [low, low + span], modulo 256."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value, low_value, span_value = arguments
        vector_type = ir.VectorType(_INT8, 32)
        values = builder.load(emit_pointer(context, builder, array, array_value, index_value, vector_type), align=1)
        offsets = builder.sub(values, emit_broadcast(builder, low_value, vector_type))
        is_in_range = builder.icmp_unsigned("<=", offsets, emit_broadcast(builder, span_value, vector_type))
        is_match = builder.and_(is_in_range, builder.icmp_unsigned("!=", values, vector_type(None)))
        return builder.zext(builder.bitcast(is_match, _INT32), _INT64)

    return types.int64(array, types.int64, types.int64, types.int64), emit


@intrinsic
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the least significant set bit."""
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.cttz(arguments[0], _INT1(0))


@intrinsic
def find_highest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the most significant set bit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_INT64(63), builder.ctlz(arguments[0], _INT1(0)))

    return types.int64(types.int64), emit


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    """Return the number of set bits."""
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


def make_max_sum_update(term_count: int) -> Any:
    """Create the intrinsic f(data, start, offsets, row, max_sums, argmax_rows, index).

    It adds the `term_count` byte vectors that begin at data[start + offsets[row, k]]. In each lane where the sum
    exceeds max_sums[index + lane], it stores the sum there, and `row` in argmax_rows[index + lane] (16 bits).
    """
    sum_type = ir.VectorType(_INT8, BYTE_VECTOR_WIDTH)
    row_type = ir.VectorType(_INT16, BYTE_VECTOR_WIDTH)

    def emit_sum(builder: Any, data_pointer: Any, offset_pointer: Any) -> Any:
        sums = sum_type(None)
        for term in range(term_count):
            offset = builder.sext(builder.load(builder.gep(offset_pointer, [_INT64(term)])), _INT64)
            term_pointer = builder.bitcast(builder.gep(data_pointer, [offset]), sum_type.as_pointer())
            sums = builder.add(sums, builder.load(term_pointer, align=1))
        return sums

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, offsets, row, max_sums, argmax_rows, index = arguments
        data_type, _, offsets_type, _, max_sums_type, argmax_rows_type, _ = signature.args
        data_pointer = emit_pointer(context, builder, data_type, data, start, _INT8)
        row_start = builder.mul(row, _INT64(term_count))
        sums = emit_sum(builder, data_pointer, emit_pointer(context, builder, offsets_type, offsets, row_start, _INT32))
        max_pointer = emit_pointer(context, builder, max_sums_type, max_sums, index, sum_type)
        argmax_pointer = emit_pointer(context, builder, argmax_rows_type, argmax_rows, index, row_type)
        previous_sums = builder.load(max_pointer, align=1)
        previous_rows = builder.load(argmax_pointer, align=1)
        is_greater = builder.icmp_unsigned(">", sums, previous_sums)
        builder.store(builder.select(is_greater, sums, previous_sums), max_pointer, align=1)
        rows = emit_broadcast(builder, row, row_type)
        builder.store(builder.select(is_greater, rows, previous_rows), argmax_pointer, align=1)

    @intrinsic
    def update_max_sum(
        _: Any, data: Any, start: Any, offsets: Any, row: Any, max_sums: Any, argmax_rows: Any, index: Any
    ) -> Any:
        return types.void(data, types.int64, offsets, types.int64, max_sums, argmax_rows, types.int64), emit

    return update_max_sum
