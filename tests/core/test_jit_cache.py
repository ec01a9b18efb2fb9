"""The disk cache of machine code."""

import ctypes
import sys

import numpy as np
import pytest

from ledger.core import jit_cache


class Generator:
    """Generates the IR of a function that returns a constant, and counts its calls."""

    def __init__(self, monkeypatch):
        self.call_count, self._monkeypatch = 0, monkeypatch

    def run_in_new_process_state(self, constant, variant="variant"):
        """Load and call the function, with every in-memory cache empty."""

        def generate_ir():
            self.call_count += 1
            return f"define i64 @{jit_cache.ENTRY_SYMBOL}() {{ ret i64 {constant} }}"

        jit = jit_cache._create_jit.__wrapped__()
        with self._monkeypatch.context() as patch:
            patch.setattr(jit_cache, "_loaded_libraries", {})
            patch.setattr(jit_cache, "_create_jit", lambda: jit)
            patch.setattr(jit_cache, "_compute_source_digest", jit_cache._compute_source_digest.__wrapped__)
            return ctypes.CFUNCTYPE(ctypes.c_int64)(jit_cache.load_machine_code("generator", variant, generate_ir))()


@pytest.fixture
def generator(tmp_path, monkeypatch):
    (tmp_path / "generator.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(jit_cache, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return Generator(monkeypatch)


def test_cached_code_is_loaded_without_generating_it(generator):
    assert [generator.run_in_new_process_state(constant) for constant in (1, 2)] == [1, 1]
    assert generator.call_count == 1


def test_variant_sibling_module_and_cpu_are_part_of_cache_key(generator, tmp_path, monkeypatch):
    assert generator.run_in_new_process_state(1) == 1
    assert generator.run_in_new_process_state(2, "other") == 2
    (tmp_path / "sibling.py").write_text("LANES = 4")
    assert generator.run_in_new_process_state(3) == 3
    triple, _, _ = jit_cache._get_host_target()
    monkeypatch.setattr(jit_cache, "_get_host_target", lambda: (triple, "", ""))
    assert generator.run_in_new_process_state(4) == 4


@pytest.mark.parametrize("corrupt", [lambda content: b"", lambda content: content[:-1] + bytes([content[-1] ^ 1])])
def test_corrupt_cache_file_is_replaced(generator, tmp_path, corrupt):
    generator.run_in_new_process_state(1)
    (path,) = (tmp_path / "cache" / "jit").iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert [generator.run_in_new_process_state(constant) for constant in (2, 3)] == [2, 2]


@pytest.mark.parametrize("is_relative", [False, True])
def test_code_is_compiled_each_time_without_usable_cache_directory(generator, tmp_path, monkeypatch, is_relative):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cache").touch()
    if is_relative:
        monkeypatch.setattr(jit_cache, "user_cache_path", lambda *_, **__: type(tmp_path)("~"))
    assert [generator.run_in_new_process_state(constant) for constant in (1, 2)] == [1, 2]


def add_to_each(values, count, increment):
    for index in range(count):
        values[index] += increment
    return count


def test_bound_function_is_specialized_by_dtype_and_rejects_strided_array(monkeypatch):
    monkeypatch.setattr(jit_cache, "import_module", lambda name: sys.modules[__name__])
    for dtype in (np.int8, np.float64):
        values = np.arange(3, dtype=dtype)
        assert jit_cache.bind_function("tests.core.test_jit_cache", "add_to_each", values, 2, -5)() == 2
        assert values.tolist() == [-5, -4, 2]
    with pytest.raises(ValueError, match="C-contiguous"):
        jit_cache.bind_function("tests.core.test_jit_cache", "add_to_each", values[::2], 2, -5)
