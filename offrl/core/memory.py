from pathlib import Path

import psutil

from offrl.core.errors import UserError

_CGROUP_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def memory_limit() -> int:
    """The machine's memory in bytes or, under a container or a `ulimit`, what that allows."""
    limits = [path.read_text().strip() for path in _CGROUP_LIMITS if path.exists()]
    sizes = [psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())]
    if psutil.LINUX:
        sizes += [
            psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_DATA, psutil.RLIMIT_AS)
        ]
    return min(size for size in sizes if size > 0)


def require_memory(size: int, what: str) -> None:
    if size > (usable := 0.8 * memory_limit()):
        raise UserError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB can be used "
            "here; use less data, with `rows` or `fraction`, or a larger machine"
        )
