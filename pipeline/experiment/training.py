"""A training run that advances in short stretches, and can be saved and resumed after any."""

from typing import Any

import numpy as np
import torch

from pipeline.blocks.kernels import Kernel, choose_kernel, flushing_denormals
from pipeline.blocks.networks import use_kernel
from pipeline.core.buffer import Array, Buffer
from pipeline.core.plans import State, TrainPlan
from pipeline.core.settings import derive_seed
from pipeline.experiment.learner import Learner
from pipeline.experiment.policy import Policy

STRETCH = 100  # updates for each point of the loss curves


def snapshot_updates(updates: int, snapshots: int) -> list[int]:
    return sorted({-(-updates * k // snapshots) for k in range(1, snapshots + 1)})


class Training:
    """Offline training. `update` is negative while an agent is pretraining."""

    # Keeps an offline agent from starting at its behavior's weights.
    purpose = "train"

    def __init__(
        self, plan: TrainPlan, buffer: Buffer, device: str = "cpu", saved: State | None = None
    ) -> None:
        if saved and saved.facts["device"] != torch.device(device).type:
            # Each kind of device has its own random streams, so a run never changes kind.
            device, saved = ("cpu", saved) if saved.facts["device"] == "cpu" else (device, None)
        self.plan, self.buffer, self.device = plan, buffer, torch.device(device)
        seed = derive_seed(self.purpose, plan.seed)
        self.policy = Policy(plan.recipe, buffer.header.spec, derive_seed("weights", seed))
        agent, config = self.policy.agent, self.policy.config
        kernel = saved.facts["kernel"] if saved else choose_kernel(plan.precision, self.device)
        self.kernel: Kernel = use_kernel(agent, kernel)
        self.learner = Learner(
            agent,
            config,
            self.policy.scaling,
            buffer,
            updates=plan.updates,
            seed=seed,
            device=self.device,
            next_action=_next_actions(buffer) if agent.needs_next_action else None,
        )
        self.schedule = snapshot_updates(plan.updates, plan.snapshots)
        self.update = -config.pretraining_updates
        self.total = plan.updates + config.pretraining_updates
        self.curve: list[dict[str, float]] = []
        self.diverged_at: int | None = None
        if saved:
            self._resume(saved)
        else:
            self._begin()

    @property
    def done(self) -> int:
        return self.total - (self.plan.updates - self.update)

    @property
    def finished(self) -> bool:
        return self.update == self.plan.updates or self.diverged_at is not None

    @property
    def at_snapshot(self) -> bool:
        return self.update in self.schedule and self.diverged_at is None

    def advance(self) -> dict[str, float]:
        """Runs the next stretch, and returns its point of the loss curves."""
        next_snapshot = next(update for update in self.schedule if update > self.update)
        end = min((self.update // STRETCH + 1) * STRETCH, next_snapshot)
        self._run(range(self.update + 1, end + 1))
        self.update = end
        losses, failure = self.learner.take_losses()
        if failure is not None:
            self.diverged_at = max(failure, 0)
        elif self.at_snapshot and not all(p.isfinite().all() for p in self.policy.parameters()):
            self.diverged_at = end
        if not losses:
            return {}
        self.curve.append({"update": end, **losses})
        return self.curve[-1]

    def _begin(self) -> None:
        self._fit_scaling(self._visible_rows(0))

    def _fit_scaling(self, rows: int) -> None:
        self.policy.scaling.fit(self.buffer.head(rows))

    def _run(self, updates: range) -> None:
        with flushing_denormals():
            for update in updates:
                self.learner.reveal(self._visible_rows(update))
                (self.learner.update if update > 0 else self.learner.pretrain)(update)

    def _visible_rows(self, update: int) -> int:
        return self.buffer.header.visible_rows(len(self.buffer), update, self.plan.updates)

    def summary(self) -> dict[str, Any]:
        return {
            "device": self.device.type,
            "kernel": self.kernel,
            "estimates": self.policy.agent.estimates,
            "diverged_at": self.diverged_at,
        }

    def save(self) -> State:
        arrays = {name: t.cpu().numpy() for name, t in self.learner.state_dict().items()}
        return State(arrays, {**self.summary(), "update": self.update, "curve": self.curve})

    def _resume(self, saved: State) -> None:
        names = self.learner.state_dict()
        self.learner.load_state_dict({name: torch.tensor(saved.arrays[name]) for name in names})
        self.update, self.diverged_at = saved.facts["update"], saved.facts["diverged_at"]
        self.curve = saved.facts["curve"]


def _next_actions(buffer: Buffer) -> Array:
    """The action that followed each row; an episode's last row keeps its own."""
    return buffer.action[np.arange(len(buffer)) + ~buffer.ends]
