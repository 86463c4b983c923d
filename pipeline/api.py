"""Trained policies, for use from Python."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.buffer import Array
from pipeline.core.errors import UserError
from pipeline.experiment.acting import actor
from pipeline.experiment.policy import Policy
from pipeline.storage.snapshots import decode, snapshots_in


def load_policy(path: str | Path) -> Policy:
    """From a snapshot, or from a run's folder, whose last snapshot is taken."""
    path = Path(path)
    if path.is_dir() and (snapshots := snapshots_in(path)):
        path = snapshots[max(snapshots)]
    if not path.is_file():
        raise UserError(f"no snapshot at {path}; give one such as data/runs/DATASET/AGENT/seed-0")
    return Policy.from_snapshot(decode(path.read_bytes()))


class _MLflowModel:
    def __init__(self, path: str) -> None:
        self.act = actor(load_policy(path), seed=0)

    def predict(self, model_input: Any, params: Any = None) -> Array:
        return self.act(np.asarray(model_input))


_load_pyfunc = _MLflowModel  # the name by which MLflow loads a model
