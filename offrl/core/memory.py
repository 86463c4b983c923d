from pathlib import Path

import psutil

from offrl.core.errors import UserError

_CGROUP_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def memory_limit() -> int:
    """The machine's memory in bytes or, in a container, the container's."""
    limits = [path.read_text().strip() for path in _CGROUP_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def require_memory(size: int, what: str) -> None:
    if size > (usable := 0.8 * memory_limit()):
        raise UserError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB can be used "
            "here; use less data or a larger machine"
        )
