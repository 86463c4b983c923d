"""A snapshot as an MLflow pyfunc model that carries the code it needs, and no pickle."""

import functools
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from offrl.core.modules import module_of
from offrl.core.spaces import Space, Spec
from offrl.datasets.features import labelled
from offrl.pipeline.jobs.code import copy_sources, versions
from offrl.policies.snapshots import decode

_LOADER, _SNAPSHOT = "offrl.pipeline.tracking.pyfunc", "policy.safetensors"
_REQUIREMENTS = (
    *("mlflow", "torch", "numpy", "pydantic", "safetensors"),
    *("psutil", "pyarrow", "pandas", "threadpoolctl"),
)


def model_folder(snapshot: Path, **identity: Any) -> Path:
    """It is good until the next call. An algorithm's models differ only in two files."""
    metadata = decode(snapshot.read_bytes()).metadata
    folder = Path(_template(metadata["recipe"]["algorithm"]).name, "model")
    shutil.copyfile(snapshot, folder / "data" / _SNAPSHOT)
    flavors = Model.load(str(folder)).flavors
    signature = _signature(Spec(**metadata["spec"]))
    Model(flavors=flavors, signature=signature, **identity).save(str(folder / "MLmodel"))
    return folder


@functools.cache
def _template(algorithm: str) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    code, data = Path(folder.name, "code"), Path(folder.name, _SNAPSHOT)
    copy_sources([_LOADER, module_of(algorithm) or f"offrl.algorithms.{algorithm}"], {}, code)
    data.touch()
    with warnings.catch_warnings(action="ignore"):  # it asks for an example, to guess a signature
        mlflow.pyfunc.save_model(
            str(Path(folder.name, "model")),
            loader_module=_LOADER,
            data_path=str(data),
            code_paths=[str(path) for path in code.iterdir()],
            pip_requirements=[f"{name}=={v}" for name, v in versions(_REQUIREMENTS).items()],
        )
    return folder


def remove_templates() -> None:
    _template.cache_clear()


def _signature(spec: Spec) -> ModelSignature:
    action = spec.action
    if action.labels:
        kind = labelled(np.zeros(1, int), action).dtype.kind
        outputs = [ColSpec({"i": "long", "f": "double", "b": "boolean"}.get(kind, "string"))]
    else:
        shape = (-1,) if action.discrete else (-1, action.size)
        outputs = [TensorSpec(np.dtype(np.int64 if action.discrete else np.float32), shape)]
    return ModelSignature(_inputs(spec.observation), Schema(outputs))


def _inputs(space: Space) -> Schema | None:
    """MLflow enforces it. A tensor's would refuse either float32 or Gymnasium's float64."""
    if not space.features:
        return Schema([ColSpec("long")] if space.discrete else [ColSpec("double")] * space.size)
    if all(re.fullmatch(r"\D+_?\d+", feature.name) for feature in space.features):
        return None  # numbered columns, which may as well come as an array
    return Schema([ColSpec(AnyType(), feature.name) for feature in space.features])
