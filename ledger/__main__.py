"""The entry point of `trainledger` and of `python -m ledger`. It shortens the start and the end of the process."""

import atexit
import gc
import os
import sys
from contextlib import suppress

lazy from ledger import cli


def _exit_without_teardown(exit_codes: list[int]) -> None:
    """End the process with the item of `exit_codes`, if any, instead of freeing every module and array first."""
    if exit_codes:
        with suppress(OSError, ValueError):  # The interpreter's own exit then reports the stream's error.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_codes[0])


def main() -> None:
    gc.disable()  # Importing creates no garbage. `cli.main` enables the collector again.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # By default, idle threads spin for 2**28 CPU cycles.
    exit_codes: list[int] = []
    atexit.register(_exit_without_teardown, exit_codes)  # The first handler runs last, and after all threads end.
    try:
        cli.main()
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int | None):
            exit_codes.append(exit_request.code or 0)
        raise


if __name__ == "__main__":
    main()
