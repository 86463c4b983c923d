"""Importing this loads what nearly every stage needs, for the stages to be forked from."""

import gc
import importlib

import torch

torch.set_num_threads(1)  # a thread pool would not survive a fork
for _module in (
    *("gymnasium.envs.mujoco.mujoco_env", "joblib", "offrl.engine.tape", "offrl.pipeline.cli.app"),
    *(
        f"offrl.pipeline.stages.{name}"
        for name in ("behave", "collect", "evaluate", "estimate_logs")
    ),
):
    importlib.import_module(_module)
gc.freeze()  # or each collection would copy the pages that the forks share
