"""Runs the checks that release the GIL on other cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Thread

from ledger.core.threads import count_threads
from ledger.schema.entry_specs import decode_entry
from ledger.store.entry_rows import EntryRow
from ledger.store.entry_signatures import verify_entry_signature

_SIGNED_SUFFIX = b'"},"version":2}'  # The last key of a signature is "value", and "version" follows the signature.
_MIN_SIGNATURES_PER_THREAD = 8


@contextmanager
def run_in_background[T](function: Callable[[], T]) -> Iterator[Future[T]]:
    """Call `function` in a thread while the block runs. Yield its future, which is done when the block exits.

    A `ThreadPoolExecutor` rejects work once the main thread has ended, as in an `atexit` handler that makes a backup.
    """
    future = Future[T]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = Thread(target=run_function, name="trainledger-verify", daemon=True)
    thread.start()
    try:
        yield future
    finally:
        thread.join()


def preverify_signatures(rows: Iterable[EntryRow]) -> set[int]:
    """Return the numbers of some of `rows` whose signature value is valid. The caller must verify all the others."""
    signed_rows = [row for row in rows if row.entry and row.entry.endswith(_SIGNED_SUFFIX)]
    thread_count = min(len(signed_rows) // _MIN_SIGNATURES_PER_THREAD, count_threads())
    if thread_count < 2:
        return set()
    with ExitStack() as stack:
        tasks = (partial(_list_valid_numbers, signed_rows[index::thread_count]) for index in range(thread_count))
        futures = [stack.enter_context(run_in_background(task)) for task in tasks]
    return {number for future in futures for number in future.result()}


def _list_valid_numbers(rows: list[EntryRow]) -> list[int]:
    return [row.number for row in rows if _has_valid_signature(row.entry)]


def _has_valid_signature(data: bytes) -> bool:
    try:
        signature = decode_entry(data).signature
    except ValueError:
        return False
    return signature is not None and verify_entry_signature(data, signature)
