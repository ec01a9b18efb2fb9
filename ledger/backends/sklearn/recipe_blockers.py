"""Decides whether a recipe can be loaded again."""

from collections.abc import Callable, Iterator

from ledger.errors import UnavailableError
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.training_metadata import TypedValue
lazy from ledger.backends.sklearn import allowlist
lazy from ledger.backends.sklearn.fit_warnings import ignore_warnings
lazy from ledger.backends.sklearn.recipes import load_recipe

_UNDECODABLE_TAGS = ("enum", "fraction", "complex", "timedelta")


def find_load_error(recipe: bytes, load: Callable[[bytes], object] | None = None) -> str | None:
    """Return why `load`, by default `load_recipe`, rejects `recipe`, or None. The text has no parameter value."""
    try:
        with ignore_warnings():
            (load or load_recipe)(recipe)
    except UnavailableError as error:
        return str(error)
    except Exception as error:
        return f"its parameters cannot be reconstructed ({type(error).__name__})"
    return None


def infer_format_1_blocker(started: RunStarted) -> str | None:
    """Return why the recipe of the format 1 run `started` cannot be loaded, as far as its start entry shows."""
    if started.start.origin == "warm_start":
        return "it continued an earlier fit (warm_start), whose state is not in the record"
    typed_estimator = {"type": "estimator", "class": started.estimator, "params": started.params or {}}
    return next(_iter_blockers(typed_estimator), None)


def _iter_blockers(typed: TypedValue) -> Iterator[str]:
    match typed:
        case list():
            for item in typed:
                yield from _iter_blockers(item)
        case {"type": "estimator", "class": name, "params": params}:
            if name not in allowlist.CLASSES:
                yield f"{name} is not on the fixed list of trusted types"
            if params.get("input", "content") != "content":
                yield f"its {name} reads files"
            yield from _iter_blockers([value for key, value in params.items() if key not in ("memory", "verbose")])
        case {"type": "callable", "name": name} if name not in allowlist.FUNCTIONS | allowlist.TYPES:
            yield f"{name} is not on the fixed list of trusted types"
        case {"type": "secret" | "redacted"}:
            yield "a parameter was redacted as a secret, so its value is not recorded"
        case {"type": tag} if tag in _UNDECODABLE_TAGS or (tag == "object" and "NAType" not in typed.get("name", "")):
            yield f"{typed.get('name') or typed.get('class') or tag} cannot be reconstructed"
        case {"items": items}:
            yield from _iter_blockers(items)
