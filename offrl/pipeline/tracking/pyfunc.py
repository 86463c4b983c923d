"""What MLflow loads a model with. It travels inside each model, beside the algorithm's code."""

from pathlib import Path
from typing import Any

from offrl.core.buffer import Array
from offrl.core.modules import import_named
from offrl.policies.policy import Policy
from offrl.policies.snapshots import decode


class _Model:
    def __init__(self, path: str) -> None:
        snapshot = decode(Path(path).read_bytes())
        import_named(
            snapshot.metadata["recipe"]["algorithm"]
        )  # loading a model runs its code anyway
        self.policy = Policy.from_snapshot(snapshot)

    def predict(self, model_input: Any, params: Any = None) -> Array:
        return self.policy.act(model_input)


_load_pyfunc = _Model  # the name by which MLflow loads a model
