"""Whether a replay ran under the versions that its run recorded, as far as they can affect the result."""

from ledger.backends.registry import get_backend
from ledger.core.software_versions import VersionChanges, is_plain_version, parse_minor_version
from ledger.schema.lifecycle_entries import RunStarted


def list_material_changes(started: RunStarted, changes: VersionChanges) -> list[str]:
    """Return the names in `changes` that can explain a different result of the run `started`.

    These are the libraries of its backend, and the minor version of Python. A backend without libraries computes
    exactly, so no change explains a difference. Nor does a version that no environment can have, or that is not the
    one in `started`.
    """
    libraries, names = get_backend(started).libraries, []
    for name, (then, now) in changes.items():
        if not libraries or then != started.software.get(name) or not is_plain_version(then) or now in (None, then):
            continue
        if name in libraries or (name == "python" and parse_minor_version(then) != parse_minor_version(now)):
            names.append(name)
    return names
