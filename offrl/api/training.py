import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from offrl.algorithms.registry import check_recipe, name_of
from offrl.api.arguments import env_argument, progress_bar, refusal
from offrl.api.data import Data, as_buffer
from offrl.api.policies import AnyPolicy, own_policy
from offrl.core.agent import Agent
from offrl.core.buffer import Buffer
from offrl.core.errors import DivergedError, UserError, error_context
from offrl.core.modules import import_named
from offrl.core.parsing import parse
from offrl.core.settings import Device, Precision, Recipe
from offrl.engine.devices import device_for, usable_cards
from offrl.engine.numerics import repeatable
from offrl.policies.policy import Policy
from offrl.simulators.simulator import Simulator
from offrl.training.offline import Training
from offrl.training.online import OnlineTraining, check_behavior
from offrl.training.settings import BehaviorPlan, BehaviorSettings, TrainPlan, TrainSettings
from offrl.training.sweeps import variants
from offrl.training.warm_start import recipe_from

# It gets the policy so far and the latest point of its history. Returning True stops the run.
type Callback = Callable[[Policy, dict[str, float]], bool | None]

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
    threads: int = 1,
    start_from: AnyPolicy | None = None,
    device: Device = "auto",
    callback: Callback | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Policy:
    """Trains an agent offline. `settings` are the algorithm's own, such as `hidden`.

    Ctrl-C ends the run early, and returns what was learned.
    """
    given = {"updates": updates, "snapshots": snapshots, "precision": precision, "threads": threads}
    start = _start(start_from)
    plan = _train_plan(algorithm, start, settings | given | {"seed": seed})
    return _fitted(plan, _data_for([plan], data), start, device, callback, progress)


def sweep(
    algorithm: str | type[Agent],
    data: Data,
    values: Mapping[str, Iterable[Any]],
    *,
    seeds: Sequence[int] = (0,),
    sweep_sample: int | None = None,
    sweep_seed: int = 0,
    start_from: AnyPolicy | None = None,
    device: Device = "auto",
    progress: bool | None = None,
    **settings: Any,
) -> dict[str, Policy]:
    """`fit` for each combination of the values and each seed, by names such as `phi=0.1/seed-0`.

    A run that diverges before its first snapshot is left out.
    """
    start = _start(start_from)
    if "seed" in settings or not isinstance(seeds, list | tuple | range) or not seeds:
        raise UserError("seeds: should list the seeds, as in seeds=[0, 1, 2]")
    plans = {
        f"{name}/seed-{seed}": _train_plan(
            variant.get("algorithm", algorithm),
            start,
            {"snapshots": 1, **settings, "seed": seed}
            | {key: value for key, value in variant.items() if key != "algorithm"},
        )
        for name, variant in variants(values, sweep_sample, sweep_seed).items()
        for seed in seeds
    }
    buffer, policies = _data_for(plans.values(), data), {}
    with progress_bar("sweep", len(plans), "runs", progress) as bar:
        for name, plan in plans.items():
            try:
                policies[name] = policy = _fitted(plan, buffer, start, device, None, False)
            except DivergedError as error:
                _log.warning("%s: %s", name, error)
            else:
                if policy.update != plan.updates and policy.diverged_at is None:
                    break  # Ctrl-C
            bar.update()
    return policies


def _train_plan(algorithm: object, start: Policy | None, settings: dict[str, Any]) -> TrainPlan:
    keys = ["seed", *TrainSettings.model_fields]
    own = {key: settings.pop(key) for key in keys if key in settings}
    return parse(TrainPlan, own | {"recipe": _recipe(algorithm, settings, keys, start)}, "")


def _data_for(plans: Iterable[TrainPlan], data: Data) -> Buffer:
    buffer = as_buffer(data)
    for plan in plans:
        check_recipe(plan.recipe, buffer.header.spec, bool(buffer.header.grows_from))
    return buffer


def _fitted(
    plan: TrainPlan,
    buffer: Buffer,
    start: Policy | None,
    device: Device,
    callback: Callback | None,
    progress: bool | None,
) -> Policy:
    with repeatable():
        training = Training(plan, buffer, _device(device, plan.recipe), start=start)
        return _finish(training, "updates", callback, progress)


def _start(given: AnyPolicy | None) -> Policy | None:
    with error_context("start_from"):
        return None if given is None else own_policy(given)


def behave(
    algorithm: str | type[Agent],
    env: str,
    steps: int,
    *,
    env_kwargs: dict[str, Any] | None = None,
    start_from: AnyPolicy | None = None,
    replay: Data | None = None,
    device: Device = "auto",
    callback: Callback | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Behavior:
    """Trains an agent online. `settings` are a behavior's in params.yaml, such as `noise`."""
    keys = list(BehaviorSettings.model_fields)
    given = {key: settings.pop(key) for key in keys if key in settings} | {"steps": steps}
    start, old = _start(start_from), None if replay is None else as_buffer(replay)
    recipe = _recipe(algorithm, settings, keys, start)
    parts = {"recipe": recipe, "env": env_argument(env, env_kwargs)}
    plan = parse(BehaviorPlan, given | parts, "")
    check_behavior(plan, Simulator(plan.env).spec)
    with repeatable():
        training = OnlineTraining(plan, _device(device, recipe), start=start, replay=old)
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


def _recipe(
    algorithm: object, settings: dict[str, Any], other_keys: list[str], start: Policy | None
) -> Recipe:
    if isinstance(algorithm, str):
        import_named(name := algorithm)
    elif isinstance(algorithm, type) and issubclass(algorithm, Agent):
        name = name_of(algorithm)
    else:
        raise refusal("algorithm", "a name such as 'iql', or a subclass of offrl.Agent", algorithm)
    return recipe_from(name, settings, start.recipe if start else None, other_keys=other_keys)


def _device(wanted: str, recipe: Recipe) -> str:
    if wanted not in ("auto", "cpu", "cuda"):
        raise UserError(f"device: should be 'auto', 'cpu' or 'cuda'; got {wanted!r}")
    cards = usable_cards(device_for(recipe, wanted))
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
