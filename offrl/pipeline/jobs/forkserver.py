"""One process for each `dvc repro` that has imported torch and the rest, and forks its stages.

Otherwise imports would take most of a short stage's time. It ends when DVC does, or when it has
been idle for a while, and is never used once the code on disk differs from what it imported.
"""

import contextlib
import hashlib
import importlib
import json
import os
import select
import signal
import socket
import struct
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import psutil

_IDLE_SECONDS = 60
_SHELLS = {"sh", "dash", "bash", "zsh", "fish", "ksh"}
_imported: list[object] = []  # in a forked stage, the state of the code that it was forked with


def run_forked(main: Callable[[], int], modules: Sequence[str], may_start: bool) -> int:
    """Does what `main` would do in this process. `modules` are imported while the server waits."""
    if sys.platform != "linux" or "DVC_ROOT" not in os.environ:
        return main()
    dvc = psutil.Process(os.getppid())
    dvc = (dvc.parent() or dvc) if dvc.name() in _SHELLS else dvc
    environment = {name: text for name, text in os.environ.items() if name != "DVC_STAGE"}
    same = [dvc.pid, dvc.create_time(), sys.executable, os.getcwd(), sorted(environment.items())]
    same += [sorted(os.sched_getaffinity(0)), os.nice(0), _code_on_disk()]
    address = f"\0offrl-{hashlib.sha256(repr(same).encode()).hexdigest()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        try:
            if server.connect_ex(address) and may_start:
                _start(address, dvc, main, modules)
                server.connect(address)
            _own_peer(server)
            socket.send_fds(server, [json.dumps([sys.argv, dict(os.environ)]).encode()], [0, 1, 2])
            has_begun = server.recv(1)
        except OSError:
            has_begun = b""
        if not has_begun:
            return main()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the stage gets it too, and then ends
        if not (status := server.recv(1)):
            print("error: the stage's process died; it may have run out of memory", file=sys.stderr)
        return status[0] if status else 1


def is_stale() -> bool:
    """Whether this stage was forked with code that has changed since."""
    return bool(_imported) and _imported != _code_on_disk()


def _code_on_disk() -> list[object]:
    files = [*Path(__file__).parents[2].rglob("*.py"), Path(sysconfig.get_path("purelib"))]
    return [(str(file), file.stat().st_mtime_ns) for file in sorted(files)]


def _own_peer(connection: socket.socket) -> int:
    """The process at the other end, which must be this user's: any can reach such an address."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, user, _ = struct.unpack("iII", credentials)
    if user != os.getuid():
        raise PermissionError("the other end is another user's")
    return pid


def _start(
    address: str, dvc: psutil.Process, main: Callable[[], int], modules: Sequence[str]
) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        state = _code_on_disk()
        if not os.fork():
            try:
                _imported[:] = state
                _serve(listener, dvc, main, list(modules))
            finally:
                os._exit(0)


def _serve(
    listener: socket.socket, dvc: psutil.Process, main: Callable[[], int], modules: list[str]
) -> None:
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in range(3):  # or whoever reads DVC's output would wait for this process too
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    _preload(modules.pop(0))
    last_busy = time.monotonic()
    while dvc.is_running() and dvc.status() != psutil.STATUS_ZOMBIE:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            last_busy = time.monotonic()
        if select.select([listener], [], [], 0 if modules else 0.2)[0]:
            with listener.accept()[0] as connection, contextlib.suppress(PermissionError):
                client = _own_peer(connection)
                if not os.fork():
                    listener.close()
                    signal.signal(signal.SIGINT, on_interrupt)
                    _be_stage(connection, client, main)
        elif modules:
            _preload(modules.pop(0))
        elif time.monotonic() - last_busy > _IDLE_SECONDS:
            return


def _preload(module: str) -> None:
    with contextlib.suppress(Exception):  # the stage that needs it will say what is wrong
        importlib.import_module(module)


def _be_stage(connection: socket.socket, client: int, main: Callable[[], int]) -> NoReturn:
    from offrl.pipeline.jobs.processes import exit_with, kill_children

    status = 1
    try:
        request, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        sys.argv[:], environment = json.loads(request)
        os.environ.update(environment)
        exit_with(client, lambda: kill_children(os.getpid()))
        connection.send(b"1")
        status = main()
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            connection.send(bytes([status % 256]))
        os._exit(status)
