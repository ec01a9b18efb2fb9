"""The compiled loops that read a large table. Their modules import numba, and are imported only to compile them."""

from typing import Any

lazy from ledger.core.jit_cache import bind_function

WORD_BYTES = 8
MAX_CELL_BYTES = 40
IRREGULAR = -1  # The style of a number that its value and its decimal places do not spell, such as 007, -0 or 1e-05.
UNPARSED = -2  # The style of any other text, including a blank.


def call_kernel(module_name: str, function_name: str, *arguments: Any) -> int:
    """Return the result of `function_name` in this package's module `module_name`. See `bind_function`."""
    return bind_function(f"{__name__}.{module_name}", function_name, *arguments)()
