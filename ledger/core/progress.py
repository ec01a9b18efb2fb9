"""Reports the progress of a long operation to a caller's callback."""

from collections.abc import Iterable, Iterator

from ledger.options import StageCallback


def track_progress[T](
    items: Iterable[T], on_progress: StageCallback | None, stage: str, total: int, interval: int = 1
) -> Iterable[T]:
    """Return `items`. Iterating them calls `on_progress` at the start, after every `interval` items and at the end."""
    if on_progress is None:
        return items

    def iter_items() -> Iterator[T]:
        count = 0
        on_progress(stage, 0, total)
        for count, item in enumerate(items, 1):
            yield item
            if count % interval == 0 and count < total:
                on_progress(stage, count, total)
        on_progress(stage, count, count)

    return iter_items()


def begin_stage(on_progress: StageCallback | None, stage: str) -> None:
    """Report the start of a `stage` whose length is unknown."""
    if on_progress:
        on_progress(stage, 0, None)
