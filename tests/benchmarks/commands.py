"""Each of `STEPS` as a new process, and as an API call in a warm one: on a small table, a large one and a long log."""

import shlex
import shutil
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ledger import Ledger
from tests.benchmarks.importing import build_mlflow_store
from tests.benchmarks.long_log import copy_long_ledger
from tests.benchmarks.processes import LEDGER_COMMAND, measure_process, write_table
from tests.benchmarks.steps import STEPS, StepContext
from tests.benchmarks.timing import measure_seconds, scale_size


class Input(NamedTuple):
    """Tables of `row_count` rows, an MLflow store of `import_count` runs, and a ledger of `run_count` earlier runs."""

    name: str
    row_count: int
    import_count: int
    run_count: int = 0


INPUTS = (
    Input("small", 1000, 10),
    Input("large", scale_size(1_000_000, 1000), scale_size(1000)),
    Input("long", 1000, 10, scale_size(10_000, 100)),
)


def _measure_command(step, context):
    cost = measure_process(*LEDGER_COMMAND, *(word.format_map(vars(context)) for word in shlex.split(step.command)))
    return f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB"


def _measure_call(step, context):
    return f"{measure_seconds(partial(step.call, context)):.3f} s"


def _measure_steps(directory_name, benchmark_input, steps, measure_step, errors):
    """Return the cell of each of `steps` by title. A step that fails is appended to `errors`, and the others go on."""
    Path(directory_name).mkdir()
    with chdir(directory_name), Ledger() as ledger:
        if run_count := benchmark_input.run_count:
            copy_long_ledger(run_count, "ledger.db")
            ledger.shift(1, threshold="0.05", reason="r")  # A machine's first command checks and indexes the log.
        context, cells = StepContext(ledger, run_count + 1, run_count + 2), {}
        for step in (step for step in steps if benchmark_input.name in step.inputs):
            try:
                with step.prepare(context) as context.value:
                    cells[step.title] = measure_step(step, context)
            except Exception as error:
                error.add_note(f"{step.title}, {benchmark_input.name} input, {directory_name}")
                errors.append(error)
                cells[step.title] = "**failed**"
    shutil.rmtree(directory_name)
    return cells


def _measure_input(benchmark_input, errors):
    """Return the cells of the commands and those of the calls."""
    commands, calls = [step for step in STEPS if step.command], [step for step in STEPS if step.call]
    Path(benchmark_input.name).mkdir()
    with chdir(benchmark_input.name):
        for seed, name in enumerate("abc", 1):
            write_table(f"{name}.csv", benchmark_input.row_count, seed=seed, first_id=1)
        build_mlflow_store("mlflow.db", benchmark_input.import_count)
        if benchmark_input is INPUTS[0]:
            _measure_steps("warm-up", benchmark_input, calls, _measure_call, errors)
        return (
            _measure_steps("process", benchmark_input, commands, _measure_command, errors),
            _measure_steps("api", benchmark_input, calls, _measure_call, errors),
        )


def format_table():
    errors = []
    columns = [cells for benchmark_input in INPUTS for cells in _measure_input(benchmark_input, errors)]
    titles = [f"{item.row_count:,} × 20" + f" after {item.run_count:,} runs" * bool(item.run_count) for item in INPUTS]
    yield f"\n| Command |{''.join(f' {title}: process | API |' for title in titles)}\n|---|{'--:|' * len(columns)}"
    for step in STEPS:
        yield f"| {step.title} | {' | '.join(cells.get(step.title, '') for cells in columns)} |"
    if errors:
        raise ExceptionGroup("Some steps failed.", errors)
