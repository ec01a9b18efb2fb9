"""`declare`: records a model that was trained elsewhere."""

import copy

from ledger.actions.session import Session
from ledger.backends.external.declarations import build_external_start, build_unknown_stop
from ledger.core.arguments import validate_name, validate_texts
from ledger.core.tags import validate_tags
from ledger.options import Number, Texts


def declare_run(
    session: Session,
    model: str,
    supplier: str,
    threshold: Number | None,
    claims: Texts,
    note: str | None,
    task: str | None = None,
    tags: object = None,
) -> int:
    """Record the start and the stop of a run of `model` in one transaction, and return its number.

    `claims` are the statements of `supplier`, recorded unverified. A binary `task`, the default, needs `threshold`.
    """
    started = copy.replace(
        build_external_start("declare", model, "unknown", threshold, note, "binary" if task is None else task),
        supplier=validate_name(supplier, "supplier"),
        claims=validate_texts(claims, "claims"),
        tags=validate_tags(tags),
    )
    with session.open_writer(create=True) as writer:
        number = writer.log.find_highest_run() + 1
        writer.append(started, number)
        writer.append(build_unknown_stop(), number)
    return number
