"""Batches for a model-based agent: mostly its own short rollouts in a model of the log.

The model has a seed and folds of its own, so it is never the one that judges the policy later.
"""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from offrl.core.agent import Batch, ModelRollouts, Noise
from offrl.core.buffer import Array, Buffer
from offrl.core.memory import require_memory
from offrl.core.settings import derive_seed
from offrl.estimation.dynamics import MEMBERS, Dynamics, Outcome
from offrl.estimation.encoding import Encoding
from offrl.estimation.logs import Logs
from offrl.policies.policy import Policy
from offrl.policies.snapshots import State
from offrl.training.batches import Batches
from offrl.training.uniform import UniformSampler


class ModelBatches(Batches):
    def __init__(self, policy: Policy, buffer: Buffer, seed: int, device: torch.device) -> None:
        config = policy.config
        assert isinstance(config, ModelRollouts)
        shared, spec = (policy.agent, config, policy.scaling), buffer.header.spec
        super().__init__(*shared, buffer, UniformSampler(), device)
        self.settings, self.seed, self.snapshot = (
            config,
            derive_seed("model", seed),
            policy.snapshot,
        )
        rows = config.rollout_starts * config.rollout_length
        require_memory(10 * rows * spec.row_bytes, f"rollout_starts: {rows:,} rows of rollouts")
        self.rollouts = Batches(
            *shared, Buffer.allocate(buffer.header, rows), UniformSampler(), device
        )
        self.rollouts.annotations = {
            "uncertainty": torch.zeros(rows, device=device),
            "model_observations": torch.zeros(rows, MEMBERS, spec.observation.size, device=device),
        }
        self._dynamics: Dynamics | None = None
        self._latest: dict[str, Array] = {}  # the policy that made the rollouts, and when

    def prepare(self, update: int) -> None:
        if (update - 1) % self.settings.rollout_period == 0 or not self._latest:
            self._latest = {"update": np.array(update), **self.snapshot().arrays}
            self._roll_out()

    def save(self) -> dict[str, Array]:
        parts = {
            "model": self._dynamics.weights() if self._dynamics else {},
            "latest": self._latest,
        }
        return {f"{part}/{name}": a for part, arrays in parts.items() for name, a in arrays.items()}

    def resume(self, saved: dict[str, Array]) -> None:
        model, self._latest = (
            {name.removeprefix(part): a for name, a in saved.items() if name.startswith(part)}
            for part in ("model/", "latest/")
        )
        self._roll_out(model)

    def draw(self, noise: Noise, progress: Tensor) -> tuple[Tensor, Batch]:
        (rows, real), (_, imagined) = (
            super().draw(noise, progress),
            self.rollouts.draw(noise, progress),
        )
        count = round(self.settings.real_share * len(rows))

        def mixed(first: Tensor, second: Tensor) -> Tensor:
            return torch.cat([first[:count], second[count:]])

        certain = {
            "uncertainty": torch.zeros_like(real.reward),
            "model_observations": real.next_observation.unsqueeze(1).expand(-1, MEMBERS, -1),
        }
        columns = {
            name: mixed(getattr(real, name), getattr(imagined, name))
            for name in ("observation", "action", "reward", "next_observation", "terminated")
        }
        extras = {n: mixed(x, imagined.extras[n]) for n, x in {**real.extras, **certain}.items()}
        vars(real).update(columns, extras=extras)  # `replace` would count as reading `progress`
        return rows, real

    def _roll_out(self, weights: dict[str, Array] | None = None) -> None:
        if not self._dynamics:
            logs = Logs(self.buffer, self.config.gamma, self.seed)
            self._dynamics = Dynamics(
                logs, Encoding(self.buffer), weights, self.settings.model_updates
            )
        player = Policy.from_snapshot(State(self._latest, self.snapshot().metadata))
        noise = Noise(derive_seed(self.seed, int(self._latest["update"])))
        found = _rollouts(self._dynamics, player, self.settings, noise)
        rows, observations = len(found["reward"]), self._dynamics.encoding.observations
        for name in ("observation", "next_observation"):
            found[name] = torch.from_numpy(observations(found[name]))
        scaled = player.scaling.observation(
            torch.from_numpy(observations(found["model_observations"]))
        )
        found["model_observations"] = scaled.view(rows, MEMBERS, -1)
        for name, column in self.rollouts.buffer.columns.items():
            column[:rows] = found[name].numpy()
        for name, annotation in self.rollouts.annotations.items():
            annotation[:rows] = found[name]
        self.rollouts.visible = 0
        self.rollouts.set_visible(rows)


def _rollouts(
    dynamics: Dynamics, player: Policy, settings: ModelRollouts, noise: Noise
) -> dict[str, Tensor]:
    """Columns of short episodes, in which a model drawn at random takes each step."""

    def drawn(count: int, among: int) -> Tensor:
        return (among * noise.uniform(count, dtype=torch.float64)).long()

    def step(states: Tensor, actions: Tensor) -> Outcome:
        return dynamics.step(states.expand(MEMBERS, -1, -1), actions.expand(MEMBERS, -1, -1), noise)

    starts, episodes = (
        drawn(settings.rollout_starts, len(dynamics.states)),
        torch.arange(settings.rollout_starts),
    )
    states, columns = dynamics.states[starts], defaultdict(list)
    usual = dynamics.uncertainty(step(states[:2000], dynamics.actions[starts[:2000]])).mean()
    low, high = dynamics.state_range
    # An end, or the lowest logged reward for ever.
    worst = min(dynamics.reward_range[0], 0) * settings.gamma / (1 - settings.gamma)
    for number in range(1, settings.rollout_length + 1):
        actions = torch.tensor(player.sample(dynamics.encoding.observations(states), noise))
        outcome, own = (
            step(states, actions),
            (drawn(len(states), MEMBERS), torch.arange(len(states))),
        )
        following, ends = outcome.states[own], noise.uniform(len(states)) < outcome.ends[own]
        # A log cannot show what ends an episode beyond its own range, so assume the worst there.
        is_unknown = ~ends & ((following < low) | (following > high)).any(1)
        ended = ends | is_unknown
        new = {
            "episode": episodes,
            "observation": states,
            "action": actions,
            "reward": outcome.rewards[own] + worst * is_unknown,
            "next_observation": following,
            "terminated": ended,
            "truncated": ~ended & (number == settings.rollout_length),
            "uncertainty": dynamics.uncertainty(outcome) / usual.clamp(min=1e-12),
            "model_observations": outcome.states.transpose(0, 1),
        }
        for name, column in new.items():
            columns[name].append(column)
        states, episodes = following[~ended], episodes[~ended]
        if not len(states):
            break
    order = torch.cat(columns["episode"]).argsort(stable=True)
    return {name: torch.cat(parts)[order] for name, parts in columns.items()}
