"""A training run that advances a hundred updates at a time, and can be saved and resumed."""

import logging
from typing import Any, TypedDict

import torch

from offrl.blocks.networks import use_kernel
from offrl.core.buffer import Buffer
from offrl.core.settings import derive_seed
from offrl.engine.kernels import Kernel, choose_kernel
from offrl.policies.policy import Policy
from offrl.policies.snapshots import State
from offrl.training.learner import Learner
from offrl.training.settings import TrainPlan

LOG_PERIOD = 100  # updates for each point of the loss curves


class RunSummary(TypedDict):
    device: str
    kernel: Kernel
    estimates: str | None
    diverged_at: int | None


def snapshot_updates(updates: int, snapshots: int) -> list[int]:
    return sorted({-(-updates * k // snapshots) for k in range(1, snapshots + 1)})


class Training:
    """Offline training. `update` is negative while an agent is pretraining."""

    # Keeps an offline agent from starting at its behavior's weights.
    purpose = "train"

    def __init__(
        self, plan: TrainPlan, buffer: Buffer, device: str = "cpu", saved: State | None = None
    ) -> None:
        if saved and saved.metadata["device"] == "cpu":
            device = "cpu"  # a GPU has other random streams, and would not repeat the run
        self.plan, self.buffer, self.device = plan, buffer, torch.device(device)
        seed = derive_seed(self.purpose, plan.seed)
        self.policy = Policy(plan.recipe, buffer.header.spec, derive_seed("weights", seed))
        agent, config = self.policy.agent, self.policy.config
        kernel = saved.metadata["kernel"] if saved else choose_kernel(plan.precision, self.device)
        self.kernel: Kernel = use_kernel(agent, kernel, self.device)
        self.learner = Learner(
            agent,
            config,
            self.policy.scaling,
            buffer,
            updates=plan.updates,
            seed=seed,
            device=self.device,
        )
        self._noises = {"noise": self.learner.noise, "stray_noise": self.learner.stray_noise}
        self._in_python: dict[str, bytes] | None = self.learner.state.in_python()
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
        """Runs to the next point of the loss curves, and returns it."""
        next_snapshot = next(update for update in self.schedule if update > self.update)
        end = min((self.update // LOG_PERIOD + 1) * LOG_PERIOD, next_snapshot)
        with self.learner.running():
            self._run(range(self.update + 1, end + 1))
        self.update = end
        if self.buffer.header.grows_from and end % LOG_PERIOD == 0:
            self._extend_scaling()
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
        self.policy.scaling.fit(self.buffer[: self._visible_rows(0)])

    def _extend_scaling(self) -> None:
        before, now = self._visible_rows(self.update - LOG_PERIOD), self._visible_rows(self.update)
        self.policy.scaling.extend(self.buffer[:now], before)

    def _run(self, updates: range) -> None:
        for update in updates:
            self.learner.set_visible(self._visible_rows(update))
            (self.learner.update if update > 0 else self.learner.pretrain)(update)

    def _visible_rows(self, update: int) -> int:
        return self.buffer.header.visible_rows(len(self.buffer), update, self.plan.updates)

    def summary(self) -> RunSummary:
        return {
            "device": self.device.type,
            "kernel": self.kernel,
            "estimates": self.policy.agent.estimates,
            "diverged_at": self.diverged_at,
        }

    def can_resume(self) -> bool:
        """Not if the agent has changed an attribute that a checkpoint would leave out."""
        if self._in_python is not None and self._in_python != self.learner.state.in_python():
            self._in_python = None
            logging.getLogger(__name__).warning(
                "%s keeps state outside its parameters and buffers, so it has no checkpoints",
                type(self.policy.agent).__name__,
            )
        return self._in_python is not None

    def save(self) -> State:
        tensors = {name: noise.generator.get_state() for name, noise in self._noises.items()}
        arrays = {
            name: t.cpu().numpy() for name, t in (tensors | self.learner.state_dict()).items()
        }
        metadata: dict[str, Any] = {**self.summary(), "update": self.update, "curve": self.curve}
        return State(arrays, metadata)

    def _resume(self, saved: State) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in saved.arrays.items()}
        self.learner.load_state_dict({name: tensors[name] for name in self.learner.state_dict()})
        self.update, self.diverged_at = saved.metadata["update"], saved.metadata["diverged_at"]
        self.curve = saved.metadata["curve"]
        for name, noise in self._noises.items():
            if saved.metadata["device"] == self.device.type:
                noise.generator.set_state(tensors[name])
            else:  # the card is gone, and its random streams with it
                noise.generator.manual_seed(derive_seed(name, self.learner.seed, self.update))
