"""A SIMD register as a Numba type, for the loops that LLVM vectorises poorly.

A vector holds `LANES` float32 values. Arithmetic and comparisons are elementwise, and a scalar float is
broadcast. An `index` is a flat offset from an array's first element, and is not bounds-checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

from wcst_env.common.compiling import make_kernel_decorator

kernel = make_kernel_decorator("agents.kernels", "agents.backbone.small_cnn")

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
LANES = 16 if "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES) else 8
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


@register_jitable
def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of `LANES` that is at least `count`."""
    return -(-count // LANES) * LANES


def copy_aligned(values: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """Return a copy of `values` that starts at a cache line, so that no vector straddles two lines."""
    buffer = np.empty(values.size + 64, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    array = buffer[start : start + values.size].reshape(values.shape)
    array[...] = values
    return array


def copy_aligned_rows(values: np.ndarray) -> np.ndarray:
    """Return an aligned copy of the 3-D `values`, as a view of rows that are zero-padded to full vectors."""
    length = values.shape[2]
    return copy_aligned(np.pad(values, [(0, 0), (0, 0), (0, round_up_to_lanes(length) - length)]))[
        ..., :length
    ]


class _Vector(types.Type):
    """The Numba type of a vector of floats or of flags."""


_FLOAT_VECTOR, _FLAG_VECTOR = _Vector("lanes"), _Vector("flags")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    """Maps `_Vector` to its LLVM type."""

    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _FLOATS if vector == _FLOAT_VECTOR else _FLAGS)


def _define_intrinsic(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that converts an LLVM emitter `emit(builder, *arguments)` into a Numba intrinsic."""

    def decorate(emit: Callable[..., Any]) -> Any:
        lower = partial(_lower_intrinsic, emit)
        typers = {
            1: lambda _, a: (result(a), lower),
            2: lambda _, a, b: (result(a, b), lower),
            3: lambda _, a, b, c: (result(a, b, c), lower),
        }
        return intrinsic(typers[emit.__code__.co_argcount - 1])

    return decorate


def _lower_intrinsic(
    emit: Callable[..., Any], context: Any, builder: Any, signature: Any, values: Any
) -> Any:
    return emit(builder, *map(partial(_convert_operand, context, builder), signature.args, values))


def _convert_operand(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Convert an array to its data pointer and a float to a vector. Return other values unchanged."""
    if isinstance(numba_type, types.Array):
        return context.make_array(numba_type)(context, builder, value).data
    if isinstance(numba_type, types.Float):
        return _emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))
    return value


def _emit_broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_address(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _emit_llvm_call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, **options)


@_define_intrinsic(_FLOAT_VECTOR)
def broadcast(builder: Any, number: Any) -> Any:
    """Return a vector with `number` in all lanes."""
    return number


@_define_intrinsic(_FLOAT_VECTOR)
def load(builder: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at `array[index]`."""
    return builder.load(_emit_address(builder, array, index), align=4)


@_define_intrinsic(_FLOAT_VECTOR)
def load_broadcast(builder: Any, array: Any, index: Any) -> Any:
    """Return a vector with `array[index]` in all lanes."""
    return _emit_broadcast(builder, builder.load(builder.gep(array, [index])))


@_define_intrinsic(types.void)
def store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    """Write `vector` into `array`, starting at `index`."""
    builder.store(vector, _emit_address(builder, array, index), align=4)


@_define_intrinsic(types.void)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Prefetch the vector at `array[index]` for writing. `index` may be out of bounds."""
    address = builder.bitcast(builder.gep(array, [index]), cgutils.voidptr_t)
    flags = [ir.IntType(32)(flag) for flag in (1, 3, 1)]  # for writing, with high locality, in the data cache
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in (address, *flags)])
    builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), [address, *flags]
    )


@_define_intrinsic(_FLOAT_VECTOR)
def select_lanes(builder: Any, flags: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `flags` is set, and `if_false` in the others."""
    return builder.select(flags, if_true, if_false)


@_define_intrinsic(types.float32)
def sum_lanes(builder: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, in any order."""
    zero = ir.FloatType()(-0.0)
    return _emit_llvm_call(builder, "vector.reduce.fadd", zero.type, zero, vector, fastmath=("reassoc",))


@_define_intrinsic(types.int64)
def pack_bits(builder: Any, flags: Any) -> Any:
    """Return `flags` as an integer, with lane 0 in the least significant bit."""
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))


@_define_intrinsic(types.int64)
def count_trailing_zeros(builder: Any, number: Any) -> Any:
    """Return the index of the lowest set bit of `number`."""
    return builder.cttz(number, ir.IntType(1)(0))


@_define_intrinsic(_FLOAT_VECTOR)
def compute_sqrt(builder: Any, vector: Any) -> Any:
    """Return the elementwise square root of `vector`."""
    return _emit_llvm_call(builder, "sqrt", _FLOATS, vector)


@_define_intrinsic(_FLOAT_VECTOR)
def compute_abs(builder: Any, vector: Any) -> Any:
    """Return the elementwise absolute value of `vector`."""
    return _emit_llvm_call(builder, "fabs", _FLOATS, vector)


def _define_operator(function: Any, result: _Vector, emit: Callable[..., Any]) -> None:
    """Overload the binary operator `function` for a vector with a vector or with a float."""
    type_callable(function)(lambda _: lambda a, b: result if _Vector in (type(a), type(b)) else None)
    for operand_types in ((_Vector, _Vector), (_Vector, types.Float), (types.Float, _Vector)):
        lower_builtin(function, *operand_types)(partial(_lower_intrinsic, emit))


_define_operator(operator.add, _FLOAT_VECTOR, ir.IRBuilder.fadd)
_define_operator(operator.iadd, _FLOAT_VECTOR, ir.IRBuilder.fadd)
_define_operator(operator.sub, _FLOAT_VECTOR, ir.IRBuilder.fsub)
_define_operator(operator.mul, _FLOAT_VECTOR, ir.IRBuilder.fmul)
_define_operator(operator.truediv, _FLOAT_VECTOR, ir.IRBuilder.fdiv)
_define_operator(operator.or_, _FLAG_VECTOR, ir.IRBuilder.or_)
_define_operator(operator.gt, _FLAG_VECTOR, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_operator(operator.ge, _FLAG_VECTOR, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
