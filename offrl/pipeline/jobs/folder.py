"""A job's work folder: its files so far, its last two checkpoints, and at the end its manifest."""

import contextlib
import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from offrl.core.files import digest, file_digest, json_bytes, write_atomically
from offrl.pipeline.jobs.code import NUMERICS_AND_SIMULATORS, versions
from offrl.pipeline.jobs.job import Job, Message, settings_digest

MANIFEST = "job.json"


class JobFolder:
    def __init__(self, root: Path, fingerprint: str) -> None:
        self.fingerprint, self.path = fingerprint, root / fingerprint
        self.result = self.path / "result"
        # Outside the folder, so that removing the folder cannot let a second holder in.
        self._lock = FileLock(root / "locks" / fingerprint, thread_local=False)
        self._manifest: dict[str, Any] = {}

    def try_lock(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        return True

    def unlock(self) -> None:
        self._lock.release()

    def is_finished(self) -> bool:
        manifest = read_manifest(lambda name: (self.result / name).read_bytes())
        return manifest.get("fingerprint") == self.fingerprint and self._is_whole(manifest)

    def settings_digest(self) -> str | None:
        path = self.path / "settings"
        return path.read_text() if path.exists() else None

    def claim(self, job: Job) -> None:
        """Marks the folder as this job's, and as used now."""
        write_atomically(self.path / "settings", settings_digest(job.settings).encode())

    def times(self) -> list[tuple[float | None, float]]:
        """When it began, reached each update and ended. In results, times would not repeat."""
        path, found = self.path / "times", []
        for line in path.read_text().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # a kill may have cut it short
                found.append(tuple(json.loads(line)))
        return found

    def _note_times(self, times: list[tuple[float | None, float]]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / "times").open("a") as file:
            file.writelines(f"{json.dumps(pair)}\n" for pair in times)

    def adopt(self, read: Callable[[str], bytes]) -> bool:
        """Takes over a finished result from elsewhere, if it is this very job's, and whole."""
        manifest = read_manifest(read)
        if manifest.get("fingerprint") != self.fingerprint:
            return False
        for name in [*manifest["files"], MANIFEST]:
            target = self.result / name
            if not target.resolve().is_relative_to(self.result.resolve()):
                return False
            try:
                data = read(name)
            except OSError:
                return False
            write_atomically(target, data)
        return self.is_finished()

    def resume(self) -> bytes | None:
        """The newest checkpoint that is undamaged, as are the files that came before it."""
        self._note_times([(None, time.time())])
        for leftover in self.path.rglob("*.partial"):
            leftover.unlink()
        for path in self._checkpoints():
            checksum, _, body = path.read_bytes().partition(b"\n")
            if checksum == digest(body).encode():
                head, _, checkpoint = body.partition(b"\n")
                self._manifest = json.loads(head)
                if self._manifest["fingerprint"] == self.fingerprint and self._is_whole(
                    self._manifest
                ):
                    return checkpoint
            print(f"warning: skipping the damaged checkpoint {path}", flush=True)
            path.unlink()
        self._manifest = {"fingerprint": self.fingerprint, "files": {}, **provenance()}
        return None

    def record(self, message: Message) -> None:
        times = [(point.get("update"), point["time"]) for point in message.metrics]
        self._note_times([*times, *[(None, time.time())] * message.finished])
        for name, data in message.files.items():
            write_atomically(self.result / name, data)
            self._manifest["files"][name] = digest(data)
        latest = self.path / f"checkpoint-{message.done:012}"
        if message.checkpoint:
            body = b"\n".join([json.dumps(self._manifest).encode(), message.checkpoint])
            write_atomically(latest, b"\n".join([digest(body).encode(), body]))
        if message.finished:
            write_atomically(self.result / MANIFEST, json_bytes(self._manifest))
        # One that lies ahead is from an attempt that was given up, and must not outrank the new.
        current = [path for path in self._checkpoints() if path.name <= latest.name][:2]
        for old in self._checkpoints() if message.finished or message.checkpoint else ():
            if message.finished or old not in current:
                old.unlink()

    def copy_to(self, output: Path) -> None:
        manifest = json.loads((self.result / MANIFEST).read_bytes())
        shutil.rmtree(output, ignore_errors=True)
        for name in [*manifest["files"], MANIFEST]:
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.result / name, output / name)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoint-*"), reverse=True)

    def _is_whole(self, manifest: dict[str, Any]) -> bool:
        files = {self.result / name: expected for name, expected in manifest["files"].items()}
        return all(path.exists() and file_digest(path) == md5 for path, md5 in files.items())


def read_manifest(read: Callable[[str], bytes]) -> dict[str, Any]:
    """Empty where there is none, or only a damaged one."""
    try:
        return json.loads(read(MANIFEST))
    except OSError, ValueError:
        return {}


def provenance() -> dict[str, Any]:
    """The commit and versions at the time when the work is done."""
    head = shutil.which("git") and subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", "HEAD"], capture_output=True, text=True
    )
    commit = head.stdout.strip() if head else None
    return {"commit": commit or None, "versions": versions(("offrl", *NUMERICS_AND_SIMULATORS))}
