"""Algorithms by name, and whether one fits the data."""

import functools
import importlib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from offrl import algorithms
from offrl.core.agent import Agent, ModelRollouts
from offrl.core.errors import UserError, suggest
from offrl.core.modules import imported
from offrl.core.parsing import parse
from offrl.core.settings import Recipe
from offrl.core.spaces import Spec

_GIVEN: dict[str, type[Agent]] = {}  # a class defined inside a function cannot be found by name


@functools.cache
def built_in_names() -> list[str]:
    modules = pkgutil.iter_modules(algorithms.__path__)
    return [module.name for module in modules if not module.ispkg and module.name != "registry"]


def name_of(algorithm: type[Agent]) -> str:
    package, _, name = algorithm.__module__.rpartition(".")
    if package != algorithms.__name__:
        _GIVEN[name := f"{algorithm.__module__}:{algorithm.__name__}"] = algorithm
    return name


def find_algorithm(name: str) -> type[Agent]:
    """A built-in algorithm by its file's name, or the user's own as `module:Class`."""
    if name in _GIVEN:
        return _GIVEN[name]
    module_name, _, class_name = name.partition(":")
    if class_name:
        module = imported(module_name)
    elif name in built_in_names():
        module = importlib.import_module(module_name := f"{algorithms.__name__}.{name}")
    else:
        raise UserError(f"unknown algorithm '{name}'; {suggest(name, built_in_names())}")
    agents = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Agent) and value.__module__ == module_name
    }
    if class_name and class_name not in agents:
        raise UserError(f"{module_name} has no Agent '{class_name}'; {suggest(class_name, agents)}")
    return agents[class_name] if class_name else next(iter(agents.values()))


def resolve(
    name: str, settings: Mapping[str, Any], where: str = "", other_keys: Iterable[str] = ()
) -> Recipe:
    """With every default written out, so that a later change of one leaves the recipe alone."""
    config = parse(find_algorithm(name).Config, settings, where, other_keys)
    return Recipe(algorithm=name, config=config.model_dump(mode="json"))


def check_recipe(recipe: Recipe, spec: Spec | None, growing: bool) -> None:
    if spec:
        check_fit(recipe.algorithm, spec)
    algorithm = find_algorithm(recipe.algorithm)
    config = algorithm.Config(**recipe.config)
    if growing and config.pretraining_updates:
        raise UserError(
            "a generative model fitted first would see a growing buffer's future; "
            "set reuse_generative_model: false (under per_dataset, for one dataset only)"
        )
    if isinstance(config, ModelRollouts) and growing:
        raise UserError(
            f"{recipe.algorithm} fits its model to the whole log first, so it cannot learn online "
            "or from a growing buffer"
        )
    if isinstance(config, ModelRollouts) and config.prioritized:
        raise UserError(f"{recipe.algorithm}'s rows do not last long enough to be `prioritized`")
    if config.prioritized and not algorithm.estimates:
        raise UserError(f"{recipe.algorithm} has no critic to prioritize by; remove `prioritized`")
    if config.n_step > 1 and not algorithm.estimates:
        raise UserError(f"{recipe.algorithm} has no critic to look ahead for; remove `n_step`")


def check_fit(name: str, spec: Spec) -> None:
    """Refuses an algorithm that cannot work with these spaces."""
    if need := _unmet_need(find_algorithm(name), spec):
        fitting = [n for n in built_in_names() if not _unmet_need(find_algorithm(n), spec)]
        raise UserError(f"{name} needs {need}; use one of: {', '.join(fitting)}")


def _unmet_need(algorithm: type[Agent], spec: Spec) -> str | None:
    if algorithm.actions not in ("any", "discrete" if spec.action.discrete else "continuous"):
        return f"{algorithm.actions} actions, and these are {spec.action}"
    if algorithm.observations == "discrete" and not spec.observation.discrete:
        return f"discrete observations, and these are {spec.observation}"
    if algorithm.estimates and not spec.objective:
        return "rewards, and this data has none (`columns` can name a `reward` or a `cost`)"
    return None
