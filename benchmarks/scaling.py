"""Workers and large buffers."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq

from benchmarks.data import synthetic
from benchmarks.timing import in_turn, rates_of, show
from benchmarks.updates import SMALL, our_rates
from offrl.algorithms.registry import resolve
from offrl.datasets.parquet import in_parts, read_buffer, write_buffer
from offrl.pipeline.jobs.job import Input, Job
from offrl.pipeline.jobs.local import LocalPool
from offrl.pipeline.jobs.processes import PROCESSES
from offrl.pipeline.jobs.runner import run_jobs
from offrl.pipeline.stages.train import work
from offrl.training.settings import TrainPlan


def _train(load: Callable[[], Any], workers: int, seeds: int, updates: int, listen: Any) -> None:
    plans = [
        TrainPlan(recipe=resolve("ddpg", SMALL), seed=s, updates=updates) for s in range(seeds)
    ]
    jobs = [Job("", Path(), work, plan, {"buffer": Input("", load)}) for plan in plans]
    with tempfile.TemporaryDirectory() as root:
        if errors := run_jobs("", jobs, Path(root), LocalPool(workers, ["cpu"], 30), listen):
            raise RuntimeError(errors)


def compare_workers() -> None:
    buffer = synthetic(100_000)
    two, one = (
        rates_of(2 * 6000, lambda n=n: _train(lambda: buffer, n, 2, 6000, lambda *_: None))
        for n in (2, 1)
    )
    show("two workers, against one", *in_turn(two, one, 3), "1.8×", "DDPG 64-64, two seeds")


def compare_threads() -> None:
    for name in ("bcq", "td3_bc"):
        two, one = (our_rates(resolve(name, {}), synthetic(100_000), threads=n) for n in (2, 1))
        next(two), next(one)
        show(f"{name} on two threads, against one", *in_turn(two, one, 3), "")


def compare_loading() -> None:
    for rows in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            path, buffer = Path(folder, "buffer.parquet"), synthetic(rows)
            write_buffer(path, buffer.header, in_parts(buffer))
            size = rows * buffer.header.spec.row_bytes
            del buffer
            ours = rates_of(rows / 1e6, lambda path=path: read_buffer(path))
            bare = rates_of(rows / 1e6, lambda path=path: pq.read_table(path))
            peak, one, four = (
                _in_new_process(*call)
                for call in (
                    (_peak_of_loading, path),
                    (_memory_of_training, path, 1),
                    (_memory_of_training, path, 4),
                )
            )
            note = (
                f"peak {peak / size:.2f}× the {size / 1e6:,.0f} MB of arrays; training takes "
                f"{one / 1e6:,.0f} MB with one worker, {four / 1e6:,.0f} MB with four"
            )
            show(
                f"load {rows:,} rows (millions a second), against pyarrow",
                *in_turn(ours, bare, 3),
                "0.5×",
                note,
            )


def _in_new_process(function: Callable[..., int], *arguments: Any) -> int:
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, PROCESSES.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peak_of_loading(path: Path) -> int:
    before = psutil.Process().memory_info().rss
    read_buffer(path)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0]) - before


def _memory_of_training(path: Path, workers: int) -> int:
    """The peak proportional set size of the driver and its workers, so shared pages count once."""
    sizes = []

    def listen(*_: Any) -> None:
        family = [psutil.Process(), *psutil.Process().children()]
        sizes.append(sum(process.memory_full_info().pss for process in family))

    _train(lambda: read_buffer(path), workers, workers, 1500, listen)
    return max(sizes)
