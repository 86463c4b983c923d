"""Policies as ONNX: raw observations in, actions in the environment's units out."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pipeline.core.buffer import Array
from pipeline.core.errors import UserError, needs_extra
from pipeline.core.spaces import Spec

_INPUT_TYPES = {"tensor(double)": np.float64, "tensor(int64)": np.int64}


def load_onnx_policy(model: bytes, spec: Spec) -> Callable[[Array], Array]:
    with needs_extra("onnx"):
        import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise UserError(f"cannot load the ONNX policy: {error}") from error
    (entry, *others), output = session.get_inputs(), session.get_outputs()[0].name
    wanted = [] if spec.observation.discrete else [spec.observation.size]
    if others or entry.shape[1:] != wanted:
        found = ", ".join(f"{i.name} {i.shape}" for i in session.get_inputs())
        raise UserError(f"the ONNX policy takes {found}, but observations are {spec.observation}")
    space, dtype = spec.action, _INPUT_TYPES.get(entry.type, np.float32)
    low, high = (np.array(bound or (), np.float32) for bound in (space.low, space.high))

    def act(observations: Array) -> Array:
        # Exporters often fix the batch size at one.
        parts = np.split(observations, len(observations) if entry.shape[0] == 1 else 1)
        actions = np.concatenate(
            [session.run([output], {entry.name: p.astype(dtype)})[0] for p in parts]
        )
        if actions.size != len(observations) * (1 if space.discrete else space.size):
            raise UserError(f"the ONNX policy gives {actions.shape[1:]}, but actions are {space}")
        if space.discrete:
            return actions.ravel().astype(np.int64)
        # Gaussian policies leave it to the caller to keep within the bounds.
        return actions.reshape(len(observations), -1).astype(np.float32).clip(low, high)

    return act


def export_onnx(policy: torch.nn.Module, spec: Spec) -> bytes:
    with needs_extra("onnx"):
        import onnx  # noqa: F401

    space = spec.observation
    example = torch.full((2,), space.start) if space.discrete else torch.zeros(2, space.size)
    file: Any = io.BytesIO()
    # The tracing exporter is deprecated, but the other needs a further package and many seconds.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            policy,
            (example,),
            file,
            input_names=["observation"],
            output_names=["action"],
            dynamic_axes={"observation": {0: "batch"}, "action": {0: "batch"}},
            dynamo=False,
        )
    return file.getvalue()
