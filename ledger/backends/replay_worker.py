"""The script that refits a run in its recorded environment, where trainledger is not installed.

It reads a pickled refit function and the packed X, y and weights from stdin, which only its parent process writes.
It writes the comparison and its own software versions to stdout as JSON. For a format 1 run it may be on Python 3.11,
and it then imports only the portable modules that `pyproject.toml` lists.
"""

import builtins
import copy
import dataclasses
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


class _HashableDict(dict[object, object]):
    """Replaces `frozendict` before Python 3.15. A dataclass accepts only a hashable default."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _replace_fields(value: Any, /, **changes: Any) -> Any:
    """Replaces `copy.replace` before Python 3.13, for a msgspec Struct or a dataclass."""
    return value.__replace__(**changes) if hasattr(value, "__replace__") else dataclasses.replace(value, **changes)


def install_package() -> None:
    """Make the portable modules importable. `ledger/__init__.py` is not one, and its directory has other packages."""
    package = sys.modules["ledger"] = ModuleType("ledger")
    package.__path__ = [str(Path(__file__).parents[1])]
    vars(builtins).setdefault("frozendict", _HashableDict)
    vars(copy).setdefault("replace", _replace_fields)


def main() -> None:
    install_package()
    import msgspec

    from ledger.backends.inputs.input_codec import load_inputs
    from ledger.core.software_versions import get_software_versions

    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Native code prints to stdout.
        refit, inputs, weights = pickle.load(sys.stdin.buffer)
        comparison = refit(*load_inputs(inputs), sample_weight=load_inputs(weights)[0])
        output.write(msgspec.json.encode([comparison, get_software_versions()]))


if __name__ == "__main__":
    main()
