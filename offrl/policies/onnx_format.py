"""Policies as ONNX: raw observations in, actions in the environment's units out."""

import io
import warnings
from typing import Any

import numpy as np
import torch

from offrl.core.buffer import Array
from offrl.core.errors import UserError, needs_extra
from offrl.core.spaces import Space, Spec
from offrl.datasets.features import action_codes, labelled
from offrl.policies.inputs import act_on, adapted, checked_batch
from offrl.policies.policy import Policy
from offrl.policies.snapshots import decode
from offrl.simulators.exploration import Act

_KEY = "offrl"  # of the metadata that describes its columns and labels
_INPUT_TYPES = {"tensor(double)": np.float64, "tensor(int64)": np.int64}


class OnnxPolicy:
    """A policy from elsewhere. It only acts."""

    def __init__(self, model: bytes) -> None:
        with needs_extra("onnx"):
            import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise UserError(f"cannot load the ONNX policy: {error}") from error
        self.input, *others = inputs = self.session.get_inputs()
        self.output = self.session.get_outputs()[0].name
        described = self.session.get_modelmeta().custom_metadata_map.get(_KEY)
        self.spec = Spec.model_validate_json(described) if described else None
        self.takes = ", ".join(f"{entry.name} {entry.shape}" for entry in inputs)
        if others or not all(isinstance(size, int) for size in self.input.shape[1:]):
            raise UserError(f"the ONNX policy takes {self.takes}, not [batch, observations]")

    def act(self, observations: Any) -> Any:
        """As `Policy.act` for a file that offrl wrote, and else on plain arrays."""
        if self.spec:
            return act_on(observations, self.spec, self._acting(self.spec))
        if not (shape := self.input.shape[1:]):
            return self._run(np.atleast_1d(observations))[... if np.ndim(observations) else 0]
        batch, is_single = checked_batch(observations, Space(size=shape[0]), "observations")
        return self._run(batch)[0 if is_single else ...]

    def acting_in(self, spec: Spec, seed: int = 0) -> Act:
        if self.spec:
            return adapted(self._acting(self.spec), self.spec, spec)
        if self.input.shape[1:] != ([] if spec.observation.discrete else [spec.observation.size]):
            raise UserError(
                f"the ONNX policy takes {self.takes}, but observations are {spec.observation}"
            )
        return self._acting(spec)

    def _acting(self, spec: Spec) -> Act:
        space = spec.action
        low, high = (np.array(bound or (), np.float32) for bound in (space.low, space.high))

        def act(observations: Array) -> Array:
            actions = self._run(observations)
            if actions.size != len(observations) * (1 if space.discrete else space.size):
                raise UserError(
                    f"the ONNX policy gives {actions.shape[1:]}, but actions are {space}"
                )
            if space.discrete:
                return action_codes(actions.ravel(), space).astype(np.int64)
            # Gaussian policies leave it to the caller to keep within the bounds.
            return actions.reshape(len(observations), -1).astype(np.float32).clip(low, high)

        return act

    def _run(self, observations: Array) -> Array:
        inputs: Array = observations.astype(_INPUT_TYPES.get(self.input.type, np.float32))
        # Exporters often fix the batch size at one.
        parts = np.split(inputs, len(inputs) if self.input.shape[0] == 1 else 1)
        return np.concatenate(
            [self.session.run([self.output], {self.input.name: p})[0] for p in parts]
        )


class _Guarded(torch.nn.Module):
    """A graph cannot raise an error. So an unsound observation gets an action that is none: NaN,
    or one below the first discrete action."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        seen, done = self.policy.spec.observation, self.policy.spec.action
        if seen.discrete:
            sound = (observation >= seen.start) & (observation < seen.start + seen.size)
        else:
            sound = (observation - observation).sum(-1) == 0
        if done.discrete:
            actions, lowest = self.policy(observation), done.start
            values = labelled(np.arange(done.size), done)
            if done.labels and values.ndim == 1 and values.dtype.kind in "if":  # such as prices
                actions, lowest = torch.from_numpy(values)[actions], values.min().item()
            return torch.where(sound, actions, lowest - 1)
        return torch.where(sound[:, None], self.policy(observation), torch.nan)


def onnx_bytes(policy: Policy) -> bytes:
    if policy.agent.is_random:
        raise UserError("the random agent has no policy to export")
    with needs_extra("onnx"):
        import onnx

    space = policy.spec.observation
    example = torch.full((2,), space.start) if space.discrete else torch.zeros(2, space.size)
    file: Any = io.BytesIO()
    # The tracing exporter is deprecated, but the other needs a further package and many seconds.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Guarded(Policy.from_snapshot(policy.snapshot())).eval(),
            (example,),
            file,
            input_names=["observation"],
            output_names=["action"],
            dynamic_axes={"observation": {0: "batch"}, "action": {0: "batch"}},
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(model, {_KEY: policy.spec.model_dump_json(exclude_defaults=True)})
    return model.SerializeToString()


def policy_from(suffix: str, data: bytes) -> Policy | OnnxPolicy:
    """From a file of either kind."""
    return OnnxPolicy(data) if suffix.lower() == ".onnx" else Policy.from_snapshot(decode(data))
