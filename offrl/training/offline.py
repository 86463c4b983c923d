"""A training run that advances a hundred updates at a time, and can be saved and resumed."""

import logging
import statistics
from typing import Any, TypedDict

import torch

from offrl.blocks.networks import use_kernel
from offrl.core.agent import ModelRollouts
from offrl.core.buffer import Buffer
from offrl.core.settings import derive_seed
from offrl.engine.kernels import Kernel, choose_kernel
from offrl.policies.policy import Policy
from offrl.policies.snapshots import State
from offrl.training.batches import Batches
from offrl.training.learner import Learner
from offrl.training.model_batches import ModelBatches
from offrl.training.prioritized import PrioritizedSampler
from offrl.training.settings import TrainPlan
from offrl.training.uniform import UniformSampler
from offrl.training.warm_start import in_terms_of, take_weights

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
        self,
        plan: TrainPlan,
        buffer: Buffer,
        device: str = "cpu",
        saved: State | None = None,
        start: Policy | None = None,
    ) -> None:
        if saved and saved.metadata["device"] == "cpu":
            device = "cpu"  # a GPU has other random streams, and would not repeat the run
        buffer = in_terms_of(start.spec, buffer) if start else buffer
        self.plan, self.buffer, self.device = plan, buffer, torch.device(device)
        seed = derive_seed(self.purpose, plan.seed)
        self.policy = Policy(plan.recipe, buffer.header.spec, derive_seed("weights", seed))
        if start:
            take_weights(self.policy, start)
        agent, config = self.policy.agent, self.policy.config
        kernel = saved.metadata["kernel"] if saved else choose_kernel(plan.precision, self.device)
        self.kernel: Kernel = use_kernel(agent, kernel, self.device)
        self.batches = (
            ModelBatches(self.policy, buffer, seed, self.device)
            if isinstance(config, ModelRollouts)
            else Batches(agent, config, self.policy.scaling, buffer, self._sampler(), self.device)
        )
        self.learner = Learner(
            agent, self.batches, updates=plan.updates, seed=seed, device=self.device
        )
        self._noises = {"noise": self.learner.noise, "stray_noise": self.learner.stray_noise}
        self._in_python: dict[str, bytes] | None = self.learner.state.in_python()
        self.schedule = snapshot_updates(plan.updates, plan.snapshots)
        self.update = -config.pretraining_updates
        self.total = plan.updates + config.pretraining_updates
        self.curve: list[dict[str, float]] = []
        self.diverged_at: int | None = None
        self._recent: dict[str, list[float]] = {}  # the losses since the last whole hundred
        if saved:
            self._resume(saved)
        else:
            self._begin(is_new=start is None)

    def _sampler(self) -> UniformSampler:
        settings = self.policy.config.prioritized
        return PrioritizedSampler(len(self.buffer), settings) if settings else UniformSampler()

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
        """Runs to the next snapshot or point of the loss curves, and returns any such point."""
        next_snapshot = next(update for update in self.schedule if update > self.update)
        end = min((self.update // LOG_PERIOD + 1) * LOG_PERIOD, next_snapshot)
        with self.learner.running(self.plan.threads):
            self._run(range(self.update + 1, end + 1))
        self.update = end
        if self.buffer.header.grows_from and end % LOG_PERIOD == 0:
            self._extend_scaling()
        losses, failure = self.learner.take_losses()
        if failure is not None:
            self.diverged_at = max(failure, 0)
        elif self.at_snapshot and not all(p.isfinite().all() for p in self.policy.parameters()):
            self.diverged_at = end
        return self._add_point(losses) if losses else {}

    def _add_point(self, losses: dict[str, list[float]]) -> dict[str, float]:
        """The curves do not depend on where snapshots fall, so a longer run's are the same."""
        for name, values in losses.items():
            self._recent[name] = self._recent.get(name, []) + values
        if self.update % LOG_PERIOD and not self.finished:
            return {}
        means = {name: statistics.fmean(values) for name, values in sorted(self._recent.items())}
        self.curve.append({"update": self.update, **means})
        if self.update % LOG_PERIOD == 0:
            self._recent = {}
        return self.curve[-1]

    def _begin(self, is_new: bool) -> None:
        seen, scaling = self.buffer[: self._visible_rows(0)], self.policy.scaling
        if is_new:
            scaling.fit(seen)
        else:
            scaling.extend_observations(seen.observation)

    def _extend_scaling(self) -> None:
        before, now = self._visible_rows(self.update - LOG_PERIOD), self._visible_rows(self.update)
        self.policy.scaling.extend(self.buffer[:now], before)

    def _run(self, updates: range) -> None:
        for update in updates:
            self.batches.set_visible(self._visible_rows(update))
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

    def why_length_matters(self) -> str | None:
        """What keeps a longer run from going on where this one ends."""
        prioritized = self.policy.config.prioritized
        if self.diverged_at is not None:
            return "it diverged"
        if self.buffer.header.grows_from:
            return "its buffer grows over the run's length"
        if prioritized and 0 < prioritized.beta < 1:
            return "prioritized replay's β rises over the run's length"
        if self.batches.is_scheduled:
            return f"{self.plan.recipe.algorithm} has a schedule over the run's length"
        return None if self.can_resume() else "it keeps state that a checkpoint cannot hold"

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
        metadata: dict[str, Any] = {
            **self.summary(),
            "update": self.update,
            "curve": list(self.curve),
        }
        metadata |= {"recent": dict(self._recent), "is_scheduled": self.batches.is_scheduled}
        return State(arrays | self.batches.save(), metadata)

    def _resume(self, saved: State) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in saved.arrays.items()}
        self.learner.load_state_dict({name: tensors[name] for name in self.learner.state_dict()})
        with self.learner.running(self.plan.threads):
            self.batches.resume(saved.arrays)
        self.update, self.diverged_at = saved.metadata["update"], saved.metadata["diverged_at"]
        self.curve, self._recent = list(saved.metadata["curve"]), dict(saved.metadata["recent"])
        self.batches.is_scheduled = saved.metadata["is_scheduled"]
        if not self.finished:  # a shorter run's last point may be a part of our next one
            self.curve = [point for point in self.curve if point["update"] % LOG_PERIOD == 0]
        for name, noise in self._noises.items():
            if saved.metadata["device"] == self.device.type:
                noise.generator.set_state(tensors[name])
            else:  # the card is gone, and its random streams with it
                noise.generator.manual_seed(derive_seed(name, self.learner.seed, self.update))
