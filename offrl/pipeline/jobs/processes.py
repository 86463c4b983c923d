"""Child processes that end with their parent, and take their own children with them."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

# A forked worker starts at once, and shares the driver's buffers instead of copying them.
PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def start_child(target: Callable[..., None], *args: Any) -> BaseProcess:
    """A process that ends when this one does, however this one ends."""
    process = PROCESSES.Process(target=_as_child, args=(os.getpid(), target, *args))
    process.start()
    return process


def _as_child(parent: int, target: Callable[..., None], *args: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what Ctrl-C does
    if sys.platform != "win32":
        os.setpgid(0, 0)  # a group of its own, by which its children are found once it is gone
    exit_with(parent, lambda: kill_family(os.getpid()))
    target(*args)


def exit_with(parent: int, last_act: Callable[[], None] = lambda: None) -> None:
    def watch() -> None:
        # On Windows, `os.getppid` goes on naming a parent that has died.
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        last_act()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def kill_children(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def kill_family(leader: int) -> None:
    """Whatever a process has started, and on POSIX its group, which outlives it."""
    kill_children(leader)
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
