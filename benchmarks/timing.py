"""Rates taken in turn, on one core, and their median ratio."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from offrl.core.buffer import Buffer

ROUNDS = 5
Rates = Iterator[float]


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Peer:
    def __init__(self, python: str) -> None:
        script = Path(__file__).with_name("peer.py")
        with on_one_core():
            self.process = subprocess.Popen(
                [python, "-W", "ignore", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )

    def rates(self, buffer: Buffer, extra: Any = (), **request: Any) -> Rates:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(data := f"{folder}/data.npz", **buffer.columns, **dict(extra))
            yield self._ask({"data": data, **request})
        while True:
            yield self._ask(None)

    def _ask(self, request: Any) -> float:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("rate "):
                return float(line.split()[1])
        raise RuntimeError("d3rlpy's process ended")


def in_turn(ours: Rates, theirs: Rates, rounds: int = ROUNDS) -> tuple[float, float, list[float]]:
    """Both medians, and each round's ratio. The callers have used up a warm-up round of each."""
    pairs = [(next(ours), next(theirs)) for _ in range(rounds)]
    medians = [statistics.median(rates) for rates in zip(*pairs, strict=True)]
    return medians[0], medians[1], [first / second for first, second in pairs]


def rates_of(amount: float, work: Callable[[], object]) -> Rates:
    while True:
        began = time.perf_counter()
        work()
        yield amount / (time.perf_counter() - began)


def show(
    case: str, ours: float, theirs: float, ratios: list[float], target: str, note: str = ""
) -> None:
    _row(case, f"{ours:,.1f}/s", f"{theirs:,.1f}/s", ratios, target, note)


def show_seconds(
    case: str, ours: float, theirs: float, ratios: list[float], target: str, note: str = ""
) -> None:
    """For rates of one piece of work."""
    _row(case, f"{1 / ours:,.4g} s", f"{1 / theirs:,.4g} s", ratios, target, note)


def _row(case: str, ours: str, theirs: str, ratios: list[float], target: str, note: str) -> None:
    spread = f" ({min(ratios):.2f}–{max(ratios):.2f})" * (len(ratios) > 1)
    ratio = f"{statistics.median(ratios):.2f}×{spread}"
    print(f"| {case} | {ours} | {theirs} | {ratio} | {target} | {note} |", flush=True)
