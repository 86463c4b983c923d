"""The stages of dvc.yaml and their kinds of job. Each has a module of its name in `stages/`."""

from typing import NamedTuple


class Stage(NamedTuple):
    sections: tuple[str, ...] = ()  # of params.yaml, from which its names come
    jobs: tuple[str, ...] = ()  # the functions that its jobs run, as `module.function`
    writer: str | None = None  # the function that computes its output outside any job
    simulates: bool = True


# A module with `jobs` has `plans(grid, *names)` and `jobs(grid, *names)`.
STAGES = {
    "behave": Stage(("behaviors",), jobs=("behave.work",)),
    "collect": Stage(("datasets",), jobs=("collect.work",), writer="collect.save"),
    "mix": Stage(("mixtures",), writer="mix.run"),
    "train": Stage(("datasets", "agents"), jobs=("train.work",), simulates=False),
    "evaluate": Stage(("datasets", "agents"), jobs=("evaluate.work",)),
    "evaluate_behavior": Stage(("behaviors",), jobs=("evaluate.work",)),
    "estimate_logs": Stage(
        jobs=tuple(f"picking.{name}" for name in ("fit_model", "screen", "pick"))
    ),
    "report": Stage(writer="report.run", simulates=False),
    "publish": Stage(),
}
