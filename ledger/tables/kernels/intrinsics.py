"""numba intrinsics for the kernels. In a word or a mask, the first byte has the lowest bits."""

from typing import Any, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
VECTOR_BYTES = 64


def compile_inline[Function](function: Function) -> Function:
    """Compile `function`, which only compiled code calls."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "forceinline": True}
    return cast(Function, njit(**options)(function))


def _load_unaligned(builder: Any, data: Any, index: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [index]), value_type.as_pointer()), align=1)


def _declare_allocate_lanes(typing_context: Any, item_class: Any) -> Any:
    """`allocate_lanes(item_class)` is an array of LANES items on the stack, which no other pointer can alias."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(item_class.instance_type), LANES)

    return types.CPointer(item_class.instance_type)(item_class), generate_code


def _declare_load_word(typing_context: Any, data: Any, index: Any) -> Any:
    """`load_word(data, index)` is the 8 bytes of `data` from `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load_unaligned(builder, values[0], values[1], ir.IntType(64))

    return types.uint64(data, types.int64), generate_code


def _declare_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)` starts loading that item into the cache. It never faults."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, int32 = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t), cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [pointer, int32(0), int32(3), int32(1)])  # A read of data, kept at every cache level.

    return types.void(array, types.int64), generate_code


def _declare_match_bytes(typing_context: Any, data: Any, index: Any, byte: Any) -> Any:
    """`match_bytes(data, index, byte)` has bit i set if `data[index + i]` is `byte`, for VECTOR_BYTES bytes."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(8), VECTOR_BYTES)
        first_lane = builder.insert_element(vector_type(None), values[2], ir.IntType(32)(0))
        lanes = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), VECTOR_BYTES)(None))
        matches = builder.icmp_unsigned("==", _load_unaligned(builder, values[0], values[1], vector_type), lanes)
        return builder.bitcast(matches, ir.IntType(VECTOR_BYTES))

    return types.uint64(data, types.int64, types.uint8), generate_code


def _declare_count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """`count_trailing_zeros(word)` is the index of the lowest set bit of `word`, or 64 if it has none."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate_code


allocate_lanes = intrinsic(_declare_allocate_lanes)
load_word = intrinsic(_declare_load_word)
prefetch = intrinsic(_declare_prefetch)
match_bytes = intrinsic(_declare_match_bytes)
count_trailing_zeros = intrinsic(_declare_count_trailing_zeros)
