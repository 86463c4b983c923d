"""Whole commands, on all cores, in turn with those of release 0.1, which git's history holds."""

import contextlib
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.timing import Rates, in_turn, show_seconds
from offrl.core.files import files_under

RELEASE = "0eede84"
ROOT = Path(__file__).parents[1]
ONE_CELL = {
    "env": "Hopper-v5",
    "seeds": [0],
    "behaviors": {"random": {"algorithm": "random", "steps": 5000, "snapshots": 1}},
    "datasets": {"d": {"kind": "replay", "source": "data/behaviors/random"}},
    "agents": {"a": {"algorithm": "ddpg", "hidden": [64, 64]}},
    "train": {"updates": 2000, "snapshots": 10},
    "evaluate": {"episodes": 10, "value_pairs": 100},
}


def _seconds(folder: Path, *command: Any) -> float:
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - began


def _write(folder: Path, params: dict[str, Any]) -> None:
    YAML().dump(params, folder / "params.yaml")


@contextlib.contextmanager
def _folders() -> Iterator[tuple[Path, Path]]:
    """Ours and the release's, both with the release's params."""
    with tempfile.TemporaryDirectory() as root:
        ours, theirs = Path(root, "ours"), Path(root, "theirs")
        _seconds(Path(root), "offrl", "init", ours)
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, theirs], check=True)
        subprocess.run(["git", "checkout", "--quiet", RELEASE], cwd=theirs, check=True)
        _seconds(theirs, "compileall", "pipeline")
        shutil.copy(theirs / "params.yaml", ours)
        yield ours, theirs


def compare_default_run() -> None:
    with _folders() as (ours, theirs):
        training = _seconds(ours, "dvc", "repro", "evaluate", "evaluate_behavior")
        picking = _seconds(ours, "dvc", "repro", "estimate_logs")
        total = training + picking + _seconds(ours, "dvc", "repro")
        released = _seconds(theirs, "dvc", "repro")
    note = f"of which picking from the logs, which 0.1 lacks, {picking:.0f} s"
    show_seconds("0.1's default run", 1 / total, 1 / released, [released / total], "1.7×", note)


def _edits(folder: Path, params: dict[str, Any], first: int = 1) -> Rates:
    for number in itertools.count(first):
        _write(folder, params | {"agents": {"a": ONE_CELL["agents"]["a"] | {"tau": number / 1000}}})
        yield 1 / _seconds(folder, "dvc", "repro")


def _repeats(folder: Path, *command: str) -> Rates:
    while True:
        yield 1 / _seconds(folder, *command)


def compare_edits() -> None:
    with _folders() as (ours, theirs):
        released = _edits(theirs, ONE_CELL)
        next(released)
        for first, select in ((1, "logs"), (10, "simulator")):
            own = _edits(
                ours, ONE_CELL | {"evaluate": ONE_CELL["evaluate"] | {"select": select}}, first
            )
            next(own)
            show_seconds(
                f"an edit to one cell, select: {select}", *in_turn(own, released, 2), "2.5×"
            )
        idle = (_repeats(folder, "dvc", "repro") for folder in (ours, theirs))
        show_seconds("nothing to do", *in_turn(*idle, 3), "under 2 s")
        _compare_reports(ours, theirs)


def _compare_reports(ours: Path, theirs: Path) -> None:
    """Both get the release's one cell, copied to 12 datasets and 5 agents."""
    datasets, agents = [f"d{n}" for n in range(12)], [f"a{n}" for n in range(5)]
    data = theirs / "data"
    for dataset in datasets:
        shutil.copy(data / "buffers/d.parquet", data / f"buffers/{dataset}.parquet")
        for kind, agent in itertools.product(("runs", "evaluations"), agents):
            shutil.copytree(data / kind / "d/a", data / kind / dataset / agent)
    shutil.rmtree(ours / "data")
    shutil.copytree(data, ours / "data")
    grid = {
        "datasets": {name: dict(ONE_CELL["datasets"]["d"]) for name in datasets},
        "agents": {name: dict(ONE_CELL["agents"]["a"]) for name in agents},
    }
    for folder in (ours, theirs):
        _write(folder, ONE_CELL | grid)
    for stage in ("report", "publish"):
        own, released = _seconds(ours, "offrl", stage), _seconds(theirs, "pipeline", stage)
        sizes = (
            sum(f.stat().st_size for f in files_under(p / "mlruns")) / 1e6 for p in (ours, theirs)
        )
        note = "mlruns/ has {:.0f} and {:.0f} MB".format(*sizes) * (stage == "publish")
        show_seconds(f"{stage}, 60 cells", 1 / own, 1 / released, [released / own], "2×", note)


def time_sweep() -> None:
    values = {"alpha": [n / 4 for n in range(20)], "tau": [n / 1000 for n in range(1, 11)]}
    agent = {"algorithm": "td3_bc", "hidden": [32, 32], "batch_size": 32, "sweep": values}
    tiny = {
        "train": {"updates": 200, "snapshots": 1},
        "evaluate": {"episodes": 2, "value_pairs": 5},
    }
    with _folders() as (ours, _):
        _write(ours, ONE_CELL | tiny | {"agents": {"a": agent}})
        planning, whole, again = (
            _seconds(ours, *c) for c in [("offrl", "plan"), *[("dvc", "repro")] * 2]
        )
    print(f"\n200 tiny variants: plan {planning:.1f} s, repro {whole:.0f} s, again {again:.1f} s")
