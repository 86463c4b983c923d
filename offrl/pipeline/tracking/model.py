"""A snapshot as an MLflow pyfunc model that carries the code it needs, and no pickle."""

import shutil
import tempfile
import warnings
from pathlib import Path

from offrl.core.modules import module_of
from offrl.core.settings import Recipe
from offrl.core.spaces import Space, Spec
from offrl.pipeline.jobs.code import copy_sources, versions
from offrl.policies.snapshots import decode

_LOADER = "offrl.pipeline.tracking.pyfunc"
_REQUIREMENTS = (
    "mlflow",
    "torch",
    "numpy",
    "pydantic",
    "safetensors",
    "psutil",
    "pyarrow",
    "pandas",
)


def save_model(snapshot: Path, target: Path) -> None:
    import mlflow.pyfunc
    import numpy as np
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    def schema(space: Space) -> Schema:
        kind, shape = (np.int64, (-1,)) if space.discrete else (np.float32, (-1, space.size))
        return Schema([TensorSpec(np.dtype(kind), shape)])

    metadata = decode(snapshot.read_bytes()).metadata
    spec, recipe = Spec(**metadata["spec"]), Recipe(**metadata["recipe"])
    # MLflow asks for an input example, which it would use only to guess the signature.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        code = Path(folder, "code")
        algorithm = module_of(recipe.algorithm) or f"offrl.algorithms.{recipe.algorithm}"
        copy_sources([_LOADER, algorithm], {}, code)
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=_LOADER,
            data_path=str(shutil.copyfile(snapshot, Path(folder, "policy.safetensors"))),
            code_paths=[str(path) for path in code.iterdir()],
            pip_requirements=[f"{name}=={v}" for name, v in versions(_REQUIREMENTS).items()],
            # With an input schema, MLflow would refuse Gymnasium's float64 observations.
            signature=None
            if spec.observation.features or spec.action.labels
            else ModelSignature(outputs=schema(spec.action)),
        )
