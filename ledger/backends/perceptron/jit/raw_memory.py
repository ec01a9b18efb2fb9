"""numba intrinsics that access memory, and that call a sweep, by address."""

from typing import Any

from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from ledger.backends.perceptron.jit.simd import INT, SimdEmitter
from ledger.backends.perceptron.jit.sweep import SWEEP_TYPE

# For a function that only compiled code calls.
compile_internal = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


def _declare_cast_address(typing_context: Any, address: Any, item_class: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(item_class.instance_type)(types.int64, item_class), generate_code


def _declare_load_word(typing_context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return SimdEmitter(builder).load_value(values[0], INT)

    return types.int64(types.int64), generate_code


def _declare_store_word(typing_context: Any, address: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        SimdEmitter(builder).store_value(*values)

    return types.void(types.int64, types.int64), generate_code


def _declare_call_sweep(typing_context: Any, address: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.inttoptr(values[0], SWEEP_TYPE.as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, arguments), generate_code


cast_address = intrinsic(_declare_cast_address)
load_word = intrinsic(_declare_load_word)
store_word = intrinsic(_declare_store_word)
call_sweep = intrinsic(_declare_call_sweep)
