import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from offrl.algorithms.registry import check_recipe, name_of, resolve
from offrl.api.arguments import env_argument, progress_bar, refusal
from offrl.api.data import Data, as_buffer
from offrl.core.agent import Agent
from offrl.core.buffer import Buffer
from offrl.core.errors import DivergedError, UserError
from offrl.core.modules import import_named
from offrl.core.parsing import parse
from offrl.core.settings import Device, Precision, Recipe
from offrl.engine.devices import usable_cards
from offrl.engine.numerics import repeatable
from offrl.policies.policy import Policy
from offrl.simulators.simulator import Simulator
from offrl.training.offline import Training
from offrl.training.online import OnlineTraining, check_behavior
from offrl.training.settings import BehaviorPlan, BehaviorSettings, TrainPlan

# It gets the policy so far and the latest point of its history. Returning True stops the run.
Callback: TypeAlias = Callable[[Policy, dict[str, float]], bool | None]

_log = logging.getLogger(__name__)


class Behavior(NamedTuple):
    policy: Policy  # the last one, with its history and snapshots
    best: Policy  # the snapshot with the highest return
    experience: Buffer


def fit(
    algorithm: str | type[Agent],
    data: Data,
    *,
    updates: int = 15_000,
    seed: int = 0,
    snapshots: int = 1,
    precision: Precision = "auto",
    device: Device = "auto",
    callback: Callback | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Policy:
    """Trains an agent offline. `settings` are the algorithm's own, such as `hidden`.

    Ctrl-C ends the run early, and returns what was learned.
    """
    given = {"updates": updates, "seed": seed, "snapshots": snapshots, "precision": precision}
    plan = parse(TrainPlan, given | {"recipe": _recipe(algorithm, settings, list(given))}, "")
    buffer = as_buffer(data)
    check_recipe(plan.recipe, buffer.header.spec, bool(buffer.header.grows_from))
    with repeatable():
        return _finish(Training(plan, buffer, _device(device)), "updates", callback, progress)


def behave(
    algorithm: str | type[Agent],
    env: str,
    steps: int,
    *,
    env_kwargs: dict[str, Any] | None = None,
    device: Device = "auto",
    callback: Callback | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Behavior:
    """Trains an agent online. `settings` are a behavior's in params.yaml, such as `noise`."""
    keys = list(BehaviorSettings.model_fields)
    given = {key: settings.pop(key) for key in keys if key in settings} | {"steps": steps}
    parts = {"recipe": _recipe(algorithm, settings, keys), "env": env_argument(env, env_kwargs)}
    plan = parse(BehaviorPlan, given | parts, "")
    check_behavior(plan, Simulator(plan.env).spec)
    with repeatable():
        training = OnlineTraining(plan, _device(device))
        policy = _finish(training, "steps", callback, progress)
    best = policy.snapshots.get(training.best_update or 0, policy)
    # As in the pipeline, it grows during training only for whoever asks for that.
    experience = training.experience()
    experience = replace(
        experience,
        header=experience.header.model_copy(
            update={"grows_from": None, "provenance": {"warmup": plan.warmup}}
        ),
    )
    return Behavior(policy, best, experience)


def _recipe(algorithm: object, settings: dict[str, Any], other_keys: list[str]) -> Recipe:
    if isinstance(algorithm, str):
        import_named(name := algorithm)
    elif isinstance(algorithm, type) and issubclass(algorithm, Agent):
        name = name_of(algorithm)
    else:
        raise refusal("algorithm", "a name such as 'iql', or a subclass of offrl.Agent", algorithm)
    return resolve(name, settings, other_keys=other_keys)


def _device(wanted: str) -> str:
    if wanted not in ("auto", "cpu", "cuda"):
        raise UserError(f"device: should be 'auto', 'cpu' or 'cuda'; got {wanted!r}")
    cards = usable_cards(wanted)
    return max(cards, key=cards.__getitem__, default="cpu")


def _finish(
    training: Training, unit: str, callback: Callback | None, progress: bool | None
) -> Policy:
    if callback and not callable(callback):
        raise refusal("callback", "a function of the policy and its latest losses", callback)
    live, snapshots, name = training.policy, {}, training.plan.recipe.algorithm
    live.losses = training.curve

    def keep() -> None:
        # Through a snapshot, so that it acts exactly as it will once it is saved and loaded.
        snapshots[training.update] = kept = Policy.from_snapshot(live.snapshot())
        kept.seed, kept.update, kept.updates = (
            training.plan.seed,
            training.update,
            training.plan.updates,
        )

    try:
        with progress_bar(name, training.total, unit, progress) as bar:
            while not training.finished:
                point = training.advance()
                bar.set_postfix({k: v for k, v in point.items() if k != "update"}, refresh=False)
                bar.update(training.done - bar.n)
                if training.at_snapshot:
                    keep()
                if callback and point and callback(live, dict(point)):
                    break
    except KeyboardInterrupt:
        _log.warning(
            "%s was interrupted after %d %s; its policy is kept", name, training.done, unit
        )
    if training.diverged_at is None:
        keep()
    elif snapshots:
        _log.warning("%s diverged at %d; this is its last snapshot", name, training.diverged_at)
    else:
        raise DivergedError(
            f"{name} diverged after {training.diverged_at:,} {unit}; lower its learning rates, "
            "or ask for more snapshots to keep an earlier policy"
        )
    last = snapshots[max(snapshots)]
    last.losses, last.snapshots, last.diverged_at = training.curve, snapshots, training.diverged_at
    return last
