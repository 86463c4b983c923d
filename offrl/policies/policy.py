"""An agent with its scaling: raw observations in, the environment's own units out."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from offrl.algorithms.registry import find_algorithm, resolve
from offrl.blocks.learning import TrainingOnly
from offrl.core.agent import Agent, Noise
from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.files import local_path, write_atomically
from offrl.core.settings import Recipe
from offrl.core.spaces import Spec
from offrl.engine.acting import ReplayedAct
from offrl.engine.numerics import drawing_from, repeatable
from offrl.policies.inputs import act_on, actions_from, adapted, observations_from
from offrl.policies.scaling import Scaling
from offrl.policies.snapshots import State, encode, stored_array
from offrl.simulators.exploration import Act, at_random

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 1024
# Not an attribute, so that a policy can still be copied and pickled.
_REPLAYED: WeakKeyDictionary[Policy, ReplayedAct] = WeakKeyDictionary()


class Policy(nn.Module):
    """What `fit` and `load_policy` return."""

    def __init__(self, recipe: Recipe, spec: Spec, seed: int = 0) -> None:
        super().__init__()
        self.recipe, self.spec = resolve(recipe.algorithm, recipe.config), spec
        algorithm = find_algorithm(recipe.algorithm)
        self.config = algorithm.Config.model_validate(recipe.config)
        with repeatable(), drawing_from(torch.Generator().manual_seed(seed)):
            self.agent = algorithm(self.config, spec)
            self.scaling = Scaling(spec, self.config)
        self._parts = tuple(self.agent.modules())
        self._single_acts, self._is_random = 0, self.agent.is_random
        self._rng = np.random.default_rng(seed)
        # Of the run that made it. A snapshot holds none of these.
        self.seed: int | None = None
        self.update: int | None = None
        self.updates: int | None = None  # the length that the run was to have
        self.diverged_at: int | None = None
        self.losses: list[dict[str, float]] = []
        self.snapshots: dict[int, Policy] = {}

    def __repr__(self) -> str:
        return f"<Policy {self.recipe.algorithm}: {self.spec}>"

    @property
    def history(self) -> pd.DataFrame:
        """The mean losses of every 100 updates."""
        import pandas as pd

        return pd.DataFrame(self.losses or {"update": []})

    def forward(self, observation: Tensor) -> Tensor:
        return self.scaling.raw_action(self.agent.act(self.scaling.observation(observation)))

    def act(self, observations: Any) -> Any:
        """For one observation or many: a table with the log's own columns, or an array."""
        act = at_random(self.spec, self._rng) if self._is_random else self._act
        return act_on(observations, self.spec, act)

    def acting_in(self, spec: Spec, seed: int | np.random.Generator = 0) -> Act:
        """`act` for sound, encoded batches of this problem. Only the random agent uses the seed."""
        act = at_random(self.spec, seed) if self.agent.is_random else self._act
        return act if spec is self.spec else adapted(act, self.spec, spec)

    def _act(self, observations: Array) -> Array:
        if (space := self.spec.observation).discrete and len(observations) > space.size:
            # Each state once is less work than each row.
            return self._act(space.start + np.arange(space.size))[observations - space.start]
        alone = _REPLAYED.get(self) if len(observations) == 1 else None
        if alone and (actions := alone(observations)) is not None:
            return actions
        with self._evaluating():
            inputs = self._tensor(observations)
            self._single_acts += len(inputs) == 1
            if len(inputs) == 1 and not alone and self._can_replay(inputs):
                _REPLAYED[self] = ReplayedAct(self, inputs)
            if len(inputs) <= _ROWS_AT_ONCE:
                return self.forward(inputs).cpu().numpy()
            return torch.cat([self(part) for part in inputs.split(_ROWS_AT_ONCE)]).cpu().numpy()

    def _can_replay(self, inputs: Tensor) -> bool:
        """And whether it has acted often enough for a recording to pay."""
        return self._single_acts > 50 and self.agent.replayable and inputs.is_cpu

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        _REPLAYED.pop(self, None)  # moving to a device gives it other tensors
        return super()._apply(*arguments, **keywords)

    def sample(self, observations: Array, noise: Noise) -> Array:
        if type(self.agent).sample is Agent.sample:
            return self._act(observations)
        with self._evaluating():
            inputs = self.scaling.observation(self._tensor(observations))
            return self.scaling.raw_action(self.agent.sample(inputs, noise)).cpu().numpy()

    def value(self, observations: Any, actions: Any = None) -> Array:
        """The critic's estimates in the data's reward units, by default of the policy's actions."""
        if not self.agent.estimates:
            raise UserError(f"{self.recipe.algorithm} has no critic, so it has no value to give")
        seen, is_single = observations_from(observations, self.spec.observation)
        done = (
            self._act(seen)
            if actions is None
            else actions_from(actions, self.spec.action, len(seen))
        )
        if len(seen) != len(done):
            raise UserError(f"actions has {len(done)} rows, and observations {len(seen)}")
        return self.encoded_value(seen, done)[0 if is_single else ...]

    def encoded_value(self, seen: Array, done: Array) -> Array:
        with self._evaluating():
            pairs = zip(*(self._tensor(x).split(_ROWS_AT_ONCE) for x in (seen, done)), strict=True)
            scaling = self.scaling
            values = [self.agent.value(scaling.observation(s), scaling.action(a)) for s, a in pairs]
            return (torch.cat(values) / scaling.reward_scale).cpu().numpy()

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Without dropout or gradients. `eval()` and `train()` would cost more than acting does."""
        training: list[dict[str, Any]] = [vars(part) for part in self._parts if part.training]
        for attributes in training:
            attributes["training"] = False
        try:
            with torch.inference_mode():
                yield
        finally:
            for attributes in training:
                attributes["training"] = True

    def _tensor(self, values: Array) -> Tensor:
        array = np.array(values, np.int64 if values.ndim == 1 else np.float32)
        return torch.from_numpy(array).to(self.scaling.mean.device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a safetensors file, which `load_policy` reads."""
        target = local_path(path)
        if target.suffix.lower() == ".onnx":
            raise UserError(f"path: {target} would not be ONNX; `offrl.export_onnx` writes that")
        write_atomically(target, encode(self.snapshot()))

    def snapshot(self) -> State:
        """Everything that acting and valuing need."""
        arrays = {name: t.detach().cpu().numpy().copy() for name, t in self.kept().items()}
        return State(arrays, {"recipe": self.recipe.model_dump(), "spec": self.spec.model_dump()})

    @classmethod
    def from_snapshot(cls, snapshot: State) -> Self:
        policy = cls(Recipe(**snapshot.metadata["recipe"]), Spec(**snapshot.metadata["spec"]))
        kept = {name: torch.tensor(stored_array(snapshot, name)) for name in policy.kept()}
        policy.load_state_dict(kept, strict=False)
        return policy.requires_grad_(False).eval()

    def kept(self) -> dict[str, Tensor]:
        """The tensors that a snapshot holds."""
        skipped = tuple(f"{n}." for n, m in self.named_modules() if isinstance(m, TrainingOnly))
        return {name: t for name, t in self.state_dict().items() if not name.startswith(skipped)}
