"""A numba type for a vector of 16 float32 lanes, so that kernels written as plain formulas compile to SIMD code.

Arithmetic and comparisons are lane-wise, and scalars are broadcast. A comparison gives 1 or 0 in each lane.
Loads and stores take a flat index into a contiguous float32 array, and do not check bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from robust_perception.jit.byte_vectors import emit_broadcast, emit_pointer

SIMD_WIDTH = 16
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_INT_VECTOR = ir.VectorType(ir.IntType(32), SIMD_WIDTH)
_FASTMATH_FLAGS = ("contract", "arcp", "nsz", "reassoc")


class _Float32x16Type(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Float32x16")


_FLOAT32X16 = _Float32x16Type()
Float32x16 = Any  # the type's name in annotations
register_model(_Float32x16Type)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR))


def _emit_vector(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == _FLOAT32X16:
        return value
    return emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32), _FLOAT_VECTOR)


def _make_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Create a numba code generator that broadcasts scalar arguments and calls emit(builder, *vectors)."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed_arguments = zip(signature.args, arguments, strict=True)
        return emit(builder, *(_emit_vector(context, builder, *argument) for argument in typed_arguments))

    return generate_code


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, fastmath=_FASTMATH_FLAGS)


def _define_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: _FLOAT32X16 if _FLOAT32X16 in (a, b) else None)
    lower_builtin(function, _Float32x16Type, _Float32x16Type)(_make_codegen(emit))
    lower_builtin(function, _Float32x16Type, types.Number)(_make_codegen(emit))
    lower_builtin(function, types.Number, _Float32x16Type)(_make_codegen(emit))


def _make_comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, a, b), _FLOAT_VECTOR(1.0), _FLOAT_VECTOR(0.0))

    return emit


for _function in (operator.add, operator.iadd):
    _define_operator(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FASTMATH_FLAGS))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FASTMATH_FLAGS))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FASTMATH_FLAGS))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define_operator(operator.lt, _make_comparison("<"))
_define_operator(operator.gt, _make_comparison(">"))


def _make_unary_intrinsic(emit: Callable[..., Any], return_type: Any = _FLOAT32X16) -> Any:
    return intrinsic(lambda _, a: (return_type(a), _make_codegen(emit)))


def _make_math_intrinsic(name: str) -> Any:
    return _make_unary_intrinsic(lambda builder, a: _emit_call(builder, f"llvm.{name}.v16f32", _FLOAT_VECTOR, a))


def _make_reduction_intrinsic(name: str, *initial_value: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        return _emit_call(builder, f"llvm.vector.reduce.{name}.v16f32", ir.FloatType(), *initial_value, a)

    return _make_unary_intrinsic(emit, types.float32)


def _make_extremum_intrinsic(symbol: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, a, b), a, b)

    return intrinsic(lambda _, a, b: (_FLOAT32X16(a, b), _make_codegen(emit)))


def _emit_select(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("!=", condition, _FLOAT_VECTOR(0.0)), a, b)


def _emit_log(builder: Any, a: Any) -> Any:
    """Approximate the natural logarithm to 0.005, from the IEEE 754 exponent and a quadratic in the mantissa."""
    bits = builder.bitcast(a, _INT_VECTOR)
    scale = _FLOAT_VECTOR(2.0**-23)
    linear_log2 = builder.fmul(builder.sitofp(builder.sub(bits, _INT_VECTOR(127 << 23)), _FLOAT_VECTOR), scale)
    mantissa = builder.fmul(builder.sitofp(builder.and_(bits, _INT_VECTOR(2**23 - 1)), _FLOAT_VECTOR), scale)
    parabola = builder.fmul(mantissa, builder.fsub(_FLOAT_VECTOR(1.0), mantissa))
    correction = builder.fmul(parabola, _FLOAT_VECTOR(0.34375))
    return builder.fmul(builder.fadd(linear_log2, correction), _FLOAT_VECTOR(0.693359375))


def _emit_first_nonzero(builder: Any, a: Any) -> Any:
    """Emit the index of the first nonzero lane, or of the last lane if all are zero."""
    mask = builder.bitcast(builder.fcmp_ordered("!=", a, _FLOAT_VECTOR(0.0)), ir.IntType(SIMD_WIDTH))
    mask = builder.or_(mask, mask.type(1 << SIMD_WIDTH - 1))
    return builder.zext(builder.cttz(mask, ir.IntType(1)(0)), ir.IntType(64))


broadcast = _make_unary_intrinsic(lambda _, a: a)
absolute = _make_math_intrinsic("fabs")
sqrt = _make_math_intrinsic("sqrt")
floor = _make_math_intrinsic("floor")
log = _make_unary_intrinsic(_emit_log)
reduce_sum = _make_reduction_intrinsic("fadd", ir.FloatType()(0))
reduce_max = _make_reduction_intrinsic("fmax")
find_first_nonzero = _make_unary_intrinsic(_emit_first_nonzero, types.int64)
minimum = _make_extremum_intrinsic("<")
maximum = _make_extremum_intrinsic(">")
where = intrinsic(lambda _, condition, a, b: (_FLOAT32X16(condition, a, b), _make_codegen(_emit_select)))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load SIMD_WIDTH elements of a float32 array, from the flat `index`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value = arguments
        return builder.load(emit_pointer(context, builder, array, array_value, index_value, _FLOAT_VECTOR), align=4)

    return (_FLOAT32X16(array, types.int64), emit) if array.dtype == types.float32 else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store `value` at the flat `index` of a float32 array, or truncated towards zero into an int32 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value, vector = arguments
        if array.dtype != types.float32:
            vector = builder.fptosi(vector, _INT_VECTOR)
        builder.store(vector, emit_pointer(context, builder, array, array_value, index_value, vector.type), align=4)

    return types.void(array, types.int64, _FLOAT32X16), emit
