"""Resolves params.yaml into each job's plan, and checks all of it before any work starts."""

import functools
from pathlib import Path
from typing import Any

from pipeline.algorithms.registry import built_in_names, check_fit, find_algorithm
from pipeline.core.errors import UserError, blaming, suggest
from pipeline.core.memory import require_memory
from pipeline.core.plans import (
    BehaviorPlan,
    BehaviorSettings,
    Recipe,
    RolloutPlan,
    TrainPlan,
    TrainSettings,
)
from pipeline.core.spaces import EnvSpec, Spec
from pipeline.envs.simulator import Simulator
from pipeline.storage import layout
from pipeline.storage.buffers import is_buffer, read_header
from pipeline.storage.onnx_policies import load_onnx_policy
from pipeline.storage.params import FileDataset, OwnEnv, Params, RolloutDataset
from pipeline.storage.parsing import parse


class Grid:
    def __init__(self, params: Params) -> None:
        self.params = params
        self._spec_of_env = functools.cache(
            lambda env: Simulator(EnvSpec.model_validate_json(env)).spec
        )

    def check(self) -> None:
        params = self.params
        with blaming("params.yaml"):
            for name in params.behaviors:
                self._check_behavior(name)
            specs = {name: self.dataset_spec(name) for name in params.datasets}
            for name, spec in specs.items():
                self.check_agents(name, spec)
            params.check_groups({n: s.env.id if s.env else None for n, s in specs.items() if s})

    def check_agents(self, dataset: str, spec: Spec | None) -> None:
        for agent in self.params.agents:
            recipe = self.train_plan(dataset, agent, seed=0).recipe
            with blaming(f"agents.{agent} on datasets.{dataset}"):
                _check_recipe(recipe, spec, self.params.dataset(dataset).growing)

    def behavior_plan(self, name: str) -> BehaviorPlan:
        entry, where = dict(self.params.behaviors[name]), f"behaviors.{name}"
        own_env = parse(OwnEnv, _take(entry, OwnEnv), where)
        own = _take(entry, BehaviorSettings)
        recipe = _recipe(entry, where, [*BehaviorSettings.model_fields, *OwnEnv.model_fields])
        settings = parse(BehaviorSettings, own, where)
        if not (env := own_env.env_spec(self.params.env)):
            raise UserError(f"{where}.env: a behavior needs a simulator; name one, or remove it")
        return BehaviorPlan(recipe=recipe, env=env, **dict(settings))

    def rollout_plan(self, name: str, entry: RolloutDataset) -> RolloutPlan:
        behavior = self.params.behavior_of(name)
        env = self.behavior_plan(behavior).env if behavior else entry.env_spec(self.params.env)
        if not env:
            raise UserError(f"datasets.{name}.env: a rollout needs a simulator; name one")
        return RolloutPlan(
            env=env, **entry.model_dump(include=set(RolloutPlan.model_fields) - {"env"})
        )

    def train_plan(self, dataset: str, agent: str, seed: int) -> TrainPlan:
        entry, where = dict(self.params.agents[agent]), f"agents.{agent}"
        overrides = _mapping(entry.pop("per_dataset", {}), f"{where}.per_dataset")
        for name in overrides.keys() - self.params.datasets.keys():
            fix = suggest(str(name), self.params.datasets)
            raise UserError(f"{where}.per_dataset.{name}: no such dataset; {fix}")
        plan = self._train_plan(entry, where, seed)
        if dataset in overrides:
            where = f"{where}.per_dataset.{dataset}"
            plan = self._train_plan(entry | _mapping(overrides[dataset], where), where, seed)
        return plan

    def _train_plan(self, entry: dict[str, Any], where: str, seed: int) -> TrainPlan:
        entry = dict(entry)
        own = _mapping(entry.pop("train", {}), f"{where}.train") | _take(entry, TrainSettings)
        recipe = _recipe(entry, where, [*TrainSettings.model_fields, "per_dataset"])
        settings = parse(TrainSettings, dict(self.params.train) | own, where)
        return TrainPlan(recipe=recipe, seed=seed, **dict(settings))

    def spec(self, env: EnvSpec, where: str) -> Spec:
        with blaming(where):
            return self._spec_of_env(env.model_dump_json())

    def _check_behavior(self, name: str) -> None:
        plan, where = self.behavior_plan(name), f"behaviors.{name}"
        spec = self.spec(
            plan.env, f"{where}.env" if "env" in self.params.behaviors[name] else "env"
        )
        with blaming(where):
            _check_recipe(plan.recipe, spec, growing=True)
            _check_collection(plan, spec)
            if plan.warmup >= plan.steps and not find_algorithm(plan.recipe.algorithm).is_random:
                raise UserError(f"it would never learn; set warmup ({plan.warmup}) below steps")

    def dataset_spec(self, name: str) -> Spec | None:
        """None for a file whose spaces show only once it is read; `collect` checks those."""
        entry, where = self.params.dataset(name), f"datasets.{name}"
        source, behavior = Path(entry.source), self.params.behavior_of(name)
        if isinstance(entry, FileDataset):
            if source in self.params.made_files():
                return None
            _require(source, where)
            if env := entry.env_spec():
                return self.spec(env, f"{where}.env")
            return read_header(source)[0].spec if is_buffer(source) else None
        from_onnx = isinstance(entry, RolloutDataset) and entry.from_onnx
        if not from_onnx and behavior not in self.params.behaviors:
            choices = [f"{layout.BEHAVIORS}/{other}" for other in self.params.behaviors]
            fix = suggest(entry.source, choices)
            raise UserError(f"{where}.source: '{source}' is not a behavior's folder; {fix}")
        if not isinstance(entry, RolloutDataset):
            return self.spec(self.behavior_plan(str(behavior)).env, where)
        if not from_onnx and (entry.names_env or entry.env_kwargs):
            raise UserError(f"{where}.env: a rollout has its behavior's environment; remove this")
        plan = self.rollout_plan(name, entry)
        spec = self.spec(plan.env, f"{where}.env")
        if from_onnx:
            _require(source, where)
        with blaming(where):
            _check_collection(plan, spec)
            if from_onnx:
                load_onnx_policy(source.read_bytes(), spec)
        return spec


def _require(source: Path, where: str) -> None:
    if not source.exists():
        raise UserError(
            f"{where}.source: '{source}' does not exist; correct the path or run `dvc pull` "
            "(a queued experiment sees only what git or DVC tracks, and absolute paths)"
        )


def _check_recipe(recipe: Recipe, spec: Spec | None, growing: bool) -> None:
    if spec:
        check_fit(recipe.algorithm, spec)
    algorithm = find_algorithm(recipe.algorithm)
    config = algorithm.Config(**recipe.config)
    if growing and config.pretraining_updates:
        raise UserError(
            "a generative model fitted first would see a growing buffer's future; "
            "set reuse_generative_model: false (under per_dataset, for one dataset only)"
        )
    if config.prioritized and not algorithm.estimates:
        raise UserError(f"{recipe.algorithm} has no critic to prioritize by; remove `prioritized`")


def _check_collection(plan: BehaviorPlan | RolloutPlan, spec: Spec) -> None:
    if plan.noise and spec.action.discrete:
        raise UserError("noise does not apply to discrete actions; use random_action_prob")
    require_memory(plan.steps * spec.row_bytes, f"steps: a buffer of {plan.steps:,} rows")


def _recipe(entry: dict[str, Any], where: str, other_keys: list[str]) -> Recipe:
    name = entry.pop("algorithm", None)
    if not isinstance(name, str):
        raise UserError(f"{where}.algorithm: name one of {', '.join(built_in_names())}")
    with blaming(f"{where}.algorithm"):
        algorithm = find_algorithm(name)
    config = parse(algorithm.Config, entry, where, other_keys)
    return Recipe(algorithm=name, config=config.model_dump(mode="json"))


def _take(entry: dict[str, Any], model: Any) -> dict[str, Any]:
    return {key: entry.pop(key) for key in model.model_fields if key in entry}


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{where}: should be a mapping, not {value!r}")
    return value
