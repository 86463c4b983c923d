import importlib
import pkgutil

from pipeline import algorithms
from pipeline.core.agent import Agent
from pipeline.core.errors import UserError, suggest
from pipeline.core.spaces import Spec


def built_in_names() -> list[str]:
    return [m.name for m in pkgutil.iter_modules(algorithms.__path__) if m.name != "registry"]


def find_algorithm(name: str) -> type[Agent]:
    """A built-in algorithm by its file's name, or the user's own as `module:Class`."""
    module_name, _, class_name = name.partition(":")
    if not class_name:
        if name not in built_in_names():
            raise UserError(f"unknown algorithm '{name}'; {suggest(name, built_in_names())}")
        module_name = f"{algorithms.__name__}.{name}"
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # it runs the user's own code, which may raise anything
        raise UserError(f"cannot import '{module_name}': {error!r}") from error
    agents = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Agent) and value.__module__ == module_name
    }
    if class_name and class_name not in agents:
        raise UserError(f"{module_name} has no Agent '{class_name}'; {suggest(class_name, agents)}")
    return agents[class_name] if class_name else next(iter(agents.values()))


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
    return None
