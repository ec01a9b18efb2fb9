"""When the compiled loop is loaded, and that a cached one needs no compiler."""

import subprocess
import sys
from pathlib import Path

from ledger.backends.perceptron import epoch_runner
from ledger.backends.perceptron.jit import compiled_loop
from ledger.backends.perceptron.problem import IntegerProblem
from tests.backends.perceptron.factories import XOR


def run_script(source):
    """Run `source` in a new interpreter, and return its output."""
    options = {"cwd": Path(__file__).parents[3]}
    process = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_history_module_does_not_import_numpy():
    run_script("import sys, ledger.backends.perceptron.history; assert 'numpy' not in sys.modules")


def test_small_table_loads_machine_code_only_for_long_run():
    run_script("""
import sys
import ledger.backends.perceptron.retraining, ledger.backends.perceptron.scoring
from tests.backends.perceptron.factories import AND, XOR, run_trainer
run_trainer(AND, 10**9), run_trainer(XOR, 1000)
assert "llvmlite" not in sys.modules
assert run_trainer(XOR, 1_000_000).correction_count == 36 + 4 * (1_000_000 - 14)
assert "llvmlite" in sys.modules
""")


def test_imported_kernel_is_used_for_run_too_short_to_justify_importing_it(monkeypatch):
    runner = epoch_runner.EpochRunner(IntegerProblem(XOR))
    assert runner._should_compile(1000)
    monkeypatch.delitem(sys.modules, compiled_loop.__name__)
    assert not runner._should_compile(1000)


def test_second_process_loads_cached_loop_without_numba():
    source = """
import sys
from ledger.backends.perceptron.trainer import load_compiled_loop
from tests.backends.perceptron.factories import XOR, run_trainer
load_compiled_loop()
print(run_trainer(XOR, 20_000).build_result("manual_stop").fingerprint, "numba" in sys.modules)
"""
    first_output, second_output = (run_script(source).split() for _ in range(2))
    assert second_output == [first_output[0], "False"]


def test_sweep_for_cpu_without_avx512_matches_python_loop():
    """The other tests cover only this machine's vector width."""
    run_script("""
from ledger.core import jit_cache
jit_cache.has_cpu_feature = lambda name: False
from ledger.backends.perceptron.jit import compiled_loop, row_layout
from tests.backends.perceptron.factories import make_random_problem
from tests.backends.perceptron.test_loops import assert_loops_match
assert row_layout.LANES_PER_VECTOR == 4
compiled_loop.load_machine_code = lambda module, variant, generate: jit_cache.load_machine_code(
    module, f"{variant} without AVX-512", generate
)
for feature_count, magnitude in [(9, 10**11), (9, 10**15), (40, 10**6)]:
    assert_loops_match(make_random_problem(1500, feature_count, magnitude, noise=0.3), 2)
""")
