"""Progress and time left: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Hashable

from rich.progress import BarColumn, Progress, TextColumn

_PLAIN_SECONDS = 15


class ProgressMeter:
    def __init__(self, title: str, jobs: int) -> None:
        self.title, self.jobs = title, jobs
        self.began = self._printed = time.monotonic()
        self._shares: dict[Hashable, float] = {}
        self._resumed_at: dict[Hashable, float] = {}
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            auto_refresh=False,
            transient=True,
            disable=not sys.stdout.isatty(),
        )
        self._task = self._bar.add_task(title, total=jobs)
        self._bar.start()

    def update(self, job: Hashable, share: float) -> None:
        self._shares[job] = share
        # A job that is all but done at its first word was done here, in one piece.
        self._resumed_at.setdefault(job, share if share < 0.99 else 0)
        done, now = sum(self._shares.values()), time.monotonic()
        gained = done - sum(self._resumed_at.values())
        finished = sum(share == 1 for share in self._shares.values())
        line = f"{self.title}: {done / self.jobs:.0%}, {finished} of {self.jobs} jobs done"
        if gained > 0:
            line += f", about {duration((self.jobs - done) * (now - self.began) / gained)} left"
        if not self._bar.disable:
            self._bar.update(self._task, completed=done, description=line, refresh=True)
        elif now - self._printed >= _PLAIN_SECONDS:
            self._printed = now
            print(line, flush=True)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return (
        f"{seconds / 60:.{seconds < 600:d}f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
    )
