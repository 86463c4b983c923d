"""Resolves params.yaml into each job's plan, and checks all of it before any work starts."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from offrl.algorithms.registry import built_in_names, check_recipe, find_algorithm
from offrl.api.policies import load_policy, own_policy
from offrl.core.errors import UserError, error_context, suggest
from offrl.core.modules import import_named
from offrl.core.parsing import parse
from offrl.core.settings import Recipe
from offrl.core.spaces import EnvSpec, Spec
from offrl.datasets.parquet import is_buffer, read_header
from offrl.pipeline.config import layout
from offrl.pipeline.config.agents import SWEEP_KEYS, mapping
from offrl.pipeline.config.digests import Digests
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.params import EnvEntry, FileDataset, Params, RolloutDataset
from offrl.policies.onnx_format import OnnxPolicy
from offrl.simulators.simulator import Simulator
from offrl.training.online import check_behavior, check_replay
from offrl.training.settings import (
    BehaviorPlan,
    BehaviorSettings,
    RolloutPlan,
    TrainPlan,
    TrainSettings,
    check_collection,
)
from offrl.training.warm_start import check_spaces, recipe_from


class Grid:
    def __init__(self, params: Params, digests: Digests | None = None) -> None:
        self.params, self.digests = params, digests or Digests(params)
        for name, where in params.own_code().items():
            with error_context(f"params.yaml: {where}"):
                import_named(name)
        self.graph, self.train_plan = self.digests.graph, functools.cache(self._resolve_run)
        self._own_policy = functools.cache(own_policy)
        self._spec_of_env = functools.cache(
            lambda env: Simulator(EnvSpec.model_validate_json(env)).spec
        )

    def check(self) -> None:
        params = self.params
        with error_context("params.yaml"):
            for name in params.behaviors:
                self._check_behavior(name)
            specs = {name: self.dataset_spec(name) for name in params.datasets}
            for name, spec in specs.items():
                self.check_agents(name, spec)
            for name in params.policies:
                self._check_policy(name, specs)
            params.check_groups({n: s.env.id if s.env else None for n, s in specs.items() if s})

    def _check_policy(self, name: str, specs: dict[str, Spec | None]) -> None:
        entry, where = self.params.policies[name], f"policies.{name}"
        if name == "logged":
            raise UserError(
                f"{where}: that is the name of the policy that made the data; rename it"
            )
        for unknown in set(entry.datasets or ()) - specs.keys():
            raise UserError(f"{where}.datasets: no dataset '{unknown}'; {suggest(unknown, specs)}")
        _require(source := Path(entry.source), where)
        if source.is_dir():
            raise UserError(f"{where}.source: should be an ONNX file or a snapshot, not a folder")
        policy = load_policy(source)
        for dataset, spec in specs.items():
            if spec and entry.is_for(dataset):
                with error_context(f"{where} on datasets.{dataset}"):
                    policy.acting_in(spec)

    def check_agents(self, dataset: str, spec: Spec | None) -> None:
        growing, seed = self.params.dataset(dataset).growing, self.params.seeds[0]
        for run in (run for run in self.params.runs(dataset) if run.seed == seed):
            recipe = self.train_plan(run).recipe
            with error_context(f"agents.{run.agent} on datasets.{dataset}"):
                check_recipe(recipe, spec, growing)
                self._check_start(run, spec)

    def _check_start(self, of: Run | str, spec: Spec | None) -> None:
        if not (spec and (start := self.graph.start(of))):
            return
        if isinstance(start.made_by, Run):
            theirs = self.dataset_spec(start.made_by.dataset)
        elif start.made_by:
            theirs = self.spec(self.behavior_plan(start.made_by).env, "env")
        else:
            theirs = self._own_policy(start.path).spec
        if theirs:
            check_spaces(spec, theirs)

    def start_recipe(self, of: Run | str, where: str = "") -> Recipe | None:
        """That of the policy from which a run or a behavior starts."""
        if not (start := self.graph.start(of)):
            return None
        if isinstance(start.made_by, Run):
            return self.train_plan(start.made_by).recipe
        if start.made_by:
            return self.behavior_plan(start.made_by).recipe
        with error_context(f"{where}.start_from"):
            return self._own_policy(start.path).recipe

    def behavior_plan(self, name: str) -> BehaviorPlan:
        entry, where = dict(self.params.behaviors[name]), f"behaviors.{name}"
        keys = [*BehaviorSettings.model_fields, *EnvEntry.model_fields, "start_from", "replay"]
        _take(entry, [*EnvEntry.model_fields, "start_from", "replay"])
        own = _take(entry, BehaviorSettings.model_fields)
        recipe = _recipe(entry, self.start_recipe(name, where), where, keys)
        settings = parse(BehaviorSettings, own, where)
        if not (env := self.params.behavior_env(name).env_spec(self.params.env)):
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

    def _resolve_run(self, run: Run) -> TrainPlan:
        variant = self.params.variant(run)
        entry, where = dict(variant.entry), variant.where
        keys = [*TrainSettings.model_fields, "per_dataset", "start_from", *SWEEP_KEYS]
        with variant.locating_errors():
            _take(entry, ["start_from"])
            own = mapping(entry.pop("train", {}), f"{where}.train")
            own = own | _take(entry, TrainSettings.model_fields)
            recipe = _recipe(entry, self.start_recipe(run, where), where, keys)
            settings = parse(TrainSettings, dict(self.params.train) | own, where)
        return TrainPlan(recipe=recipe, seed=run.seed, **dict(settings))

    def spec(self, env: EnvSpec, where: str) -> Spec:
        with error_context(where):
            return self._spec_of_env(env.model_dump_json())

    def collecting_memory(self, plan: BehaviorPlan | RolloutPlan) -> int:
        """Its rows are held as arrays, as a checkpoint and as Parquet, with simulator states."""
        return 24 * plan.steps * self.spec(plan.env, "env").row_bytes

    def _check_behavior(self, name: str) -> None:
        plan, where = self.behavior_plan(name), f"behaviors.{name}"
        spec = self.spec(
            plan.env, f"{where}.env" if "env" in self.params.behaviors[name] else "env"
        )
        with error_context(where):
            check_behavior(plan, spec)
            self._check_start(name, spec)
            if (dataset := self.graph.replay(name)) and (theirs := self.dataset_spec(dataset)):
                check_replay(theirs, spec)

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
        with error_context(where):
            check_collection(plan, spec)
            if from_onnx:
                OnnxPolicy(source.read_bytes()).acting_in(spec)
        return spec


def _require(source: Path, where: str) -> None:
    if not source.exists():
        raise UserError(
            f"{where}.source: '{source}' does not exist; correct the path or run `dvc pull` "
            "(a queued experiment sees only what git or DVC tracks, and absolute paths)"
        )


def _recipe(
    entry: dict[str, Any], source: Recipe | None, where: str, other_keys: list[str]
) -> Recipe:
    name = entry.pop("algorithm", None)
    if not isinstance(name, str):
        raise UserError(f"{where}.algorithm: name one of {', '.join(built_in_names())}")
    with error_context(f"{where}.algorithm"):
        find_algorithm(name)
    return recipe_from(name, entry, source, where, other_keys)


def _take(entry: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: entry.pop(key) for key in keys if key in entry}
