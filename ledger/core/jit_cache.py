"""Compiles LLVM IR and numba functions to machine code, and caches it on disk.

The code is self-contained, so loading it needs llvmlite alone. Importing numba and initializing its compiler take ten
times as long, which is longer than most runs.
"""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm
from platformdirs import user_cache_path
lazy import numba

from ledger.core.atomic_write import write_atomically
from ledger.errors import LedgerError

ENTRY_SYMBOL = "trainledger_entry"
_DIGEST_BYTES = 32
_COMPILER_LOCK = threading.RLock()
# By cache key. A library owns its machine code, so none is ever released.
_loaded_libraries: dict[str, Any] = {}


def load_machine_code(module_name: str, variant: str, generate_ir: Callable[[], str]) -> int:
    """Return the address of the function `ENTRY_SYMBOL` in the result of `generate_ir`, which a cache hit never calls.

    Args:
        module_name: The module that generates the IR. A change to any module of its package invalidates the cache.
        variant: Everything else on which the IR depends.
        generate_ir: Returns LLVM IR that refers to no symbol outside the C library.
    """
    with _COMPILER_LOCK:
        inputs = (_compute_source_digest(module_name), module_name, variant, llvmlite.__version__, _get_host_target())
        key = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if key not in _loaded_libraries:
            object_code = _read_object_code(key)
            if object_code is None:
                object_code = _compile_ir(generate_ir())
                _write_object_code(key, object_code)
            builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
            _loaded_libraries[key] = builder.export_symbol(ENTRY_SYMBOL).link(_create_jit(), key)
        return int(_loaded_libraries[key][ENTRY_SYMBOL])


def bind_function(module_name: str, function_name: str, *arguments: Any) -> Callable[[], int]:
    """Return a callable that runs the compiled `function_name` of `module_name` on `arguments`, without the GIL.

    The module, and with it numba, is imported only on a cache miss. The function must return an int, and must neither
    allocate nor raise. It receives an int as int64, and a C-contiguous array as a pointer with no bounds checks. A
    bool array is passed as uint8.
    """
    dtypes: list[str | None] = []
    values: list[Any] = []
    for argument in arguments:
        is_array = isinstance(argument, np.ndarray)
        if is_array and not argument.flags.c_contiguous:
            raise ValueError(f"{function_name} needs C-contiguous arrays, got strides {argument.strides}.")
        dtypes.append(argument.dtype.str.replace("b", "u") if is_array else None)
        # The result of `data_as` keeps its array alive.
        values.append(argument.ctypes.data_as(ctypes.c_void_p) if is_array else ctypes.c_int64(argument))
    function = _load_function(module_name, function_name, tuple(dtypes))
    return lambda: function(*values)


@cache
def _load_function(module_name: str, function_name: str, dtypes: tuple[str | None, ...]) -> Any:
    def generate_ir() -> str:
        types = numba.types
        parameters = [types.CPointer(numba.from_dtype(np.dtype(dtype))) if dtype else types.int64 for dtype in dtypes]
        compile_callback = numba.cfunc(types.int64(*parameters), error_model="numpy")
        callback = compile_callback(getattr(import_module(module_name), function_name))
        module = llvm.parse_assembly(callback.inspect_llvm())
        module.get_function(callback.native_name).name = ENTRY_SYMBOL
        return str(module)

    address = load_machine_code(module_name, repr((function_name, dtypes)), generate_ir)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *(ctypes.c_void_p if dtype else ctypes.c_int64 for dtype in dtypes))(
        address
    )


@cache
def _compute_source_digest(module_name: str) -> str:
    """Return the SHA-256 of this module, and of all modules in the directory of `module_name`."""
    spec = find_spec(module_name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {module_name!r}")
    paths = [Path(__file__), *sorted(Path(spec.origin).parent.glob("[!.]*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def has_cpu_feature(name: str) -> bool:
    """Return whether code is compiled with the LLVM target feature `name`, such as "avx512f"."""
    return f"+{name}" in _get_host_target()[2].split(",")


@cache
def _get_host_target() -> tuple[str, str, str]:
    """Return LLVM's target triple, CPU name and CPU features for this machine."""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _create_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = _get_host_target()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, reloc="pic", jit=True)


@cache
def _create_jit() -> Any:
    return llvm.create_lljit_compiler(_create_target_machine())


def _compile_ir(ir_text: str) -> bytes:
    """Return the optimized object code of `ENTRY_SYMBOL` in `ir_text`, without any definition that it does not use."""
    machine = _create_target_machine()
    module = llvm.parse_assembly(ir_text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY_SYMBOL and not value.name.startswith("llvm."):
            value.linkage = "internal"
    module.verify()
    pass_builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    pass_builder.getModulePassManager().run(module, pass_builder)
    return bytes(machine.emit_object(module))


def _get_cache_path(key: str) -> Path:
    """Return the file for `key`. Raises RuntimeError if the user has no cache directory."""
    directory = user_cache_path("trainledger", appauthor=False)
    if not directory.is_absolute():  # An unexpanded "~". Machine code is never loaded from the working directory.
        raise RuntimeError(f"The cache directory {directory} is not an absolute path.")
    return directory / "jit" / key


def _read_object_code(key: str) -> bytes | None:
    """Return the object code that is cached for `key`, or None if its file is missing, unreadable or corrupt."""
    with suppress(OSError, RuntimeError):
        content = _get_cache_path(key).read_bytes()
        if content[:_DIGEST_BYTES] == _compute_file_digest(key, content[_DIGEST_BYTES:]):
            return content[_DIGEST_BYTES:]
    return None


def _write_object_code(key: str, object_code: bytes) -> None:
    with suppress(OSError, RuntimeError, LedgerError):  # Without a writable cache, every process compiles.
        (path := _get_cache_path(key)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path, private=True) as temporary_path:
            temporary_path.write_bytes(_compute_file_digest(key, object_code) + object_code)


def _compute_file_digest(key: str, object_code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + object_code).digest()
