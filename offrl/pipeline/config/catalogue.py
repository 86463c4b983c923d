"""The stages of dvc.yaml and their kinds of job. Each has a module of its name in `stages/`."""

from typing import NamedTuple


class Stage(NamedTuple):
    sections: tuple[str, ...] = ()  # of params.yaml, from which its names come
    job: str | None = None  # the function that its jobs run, as `module.function`
    writer: str | None = None  # the function that computes its output outside any job
    simulates: bool = True


# A module with a `job` has `plans(grid, *names)` and `jobs(grid, *names)`.
STAGES = {
    "behave": Stage(("behaviors",), job="behave.work"),
    "collect": Stage(("datasets",), job="collect.work", writer="collect.save"),
    "mix": Stage(("mixtures",), writer="mix.run"),
    "train": Stage(("datasets", "agents"), job="train.work", simulates=False),
    "evaluate": Stage(("datasets", "agents"), job="evaluate.work"),
    "evaluate_behavior": Stage(("behaviors",), job="evaluate.work"),
    "estimate_logs": Stage(job="estimate_logs.work"),
    "report": Stage(writer="report.run", simulates=False),
    "publish": Stage(),
}
