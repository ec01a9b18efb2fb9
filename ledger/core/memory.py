"""The memory that this process can still allocate, and the check that rejects a task which needs more."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from string.templatelib import Template
lazy import resource

lazy import psutil

from ledger.errors import InputError

MIN_CHECKED_BYTES = 2**24  # A smaller need is not worth the system calls.
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# The limit file, the usage file and the page cache keys of memory.stat, by the controller name of cgroup v2 and v1.
_CGROUP_FILES = frozendict(
    {
        "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
        "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    }
)


def get_available_bytes() -> int:
    """Return the least of the machine's available memory and what a container's or a `ulimit`'s limit leaves."""
    machine_bytes = psutil.virtual_memory().available
    with suppress(OSError, RuntimeError):
        machine_bytes += psutil.swap_memory().free
    return max(0, min([int(machine_bytes), *_iter_rlimit_headroom(), *_iter_cgroup_headroom()]))


def has_memory(required_bytes: float) -> bool:
    """Return whether `required_bytes` can be allocated."""
    return required_bytes < MIN_CHECKED_BYTES or required_bytes <= get_available_bytes()


def check_memory(subject: str, required_bytes: float, remedy: str | Template) -> None:
    """Raise InputError, with `subject` and `remedy` in its message, if `required_bytes` cannot be allocated."""
    if not has_memory(required_bytes):
        required, available = _format_bytes(required_bytes), _format_bytes(get_available_bytes())
        raise InputError(t"{subject} needs about {required} of memory, and {available} is available. {remedy}")


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def _iter_rlimit_headroom() -> Iterator[int]:
    if psutil.LINUX:  # Other systems lack these limits, or do not enforce them.
        usage = psutil.Process().memory_info()
        for kind, used_bytes in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.data)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit - used_bytes


def _iter_cgroup_headroom() -> Iterator[int]:
    """Yield what the limit of this process's control group, and of each ancestor, leaves. Page cache counts as free."""
    with suppress(OSError, ValueError):
        for line in _CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
            _, controller, group_name = line.split(":", 2)
            if controller not in _CGROUP_FILES:
                continue
            limit_name, usage_name, cache_keys = _CGROUP_FILES[controller]
            group = Path(group_name.lstrip("/"))
            for directory in (_CGROUP_ROOT / controller / path for path in (group, *group.parents)):
                with suppress(OSError, ValueError):  # No limit is "max".
                    headroom = int((directory / limit_name).read_text()) - int((directory / usage_name).read_text())
                    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                    yield headroom + sum(int(statistics.get(key, 0)) for key in cache_keys)
