"""Offline reinforcement learning, with results that can be believed. See docs/library.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offrl.api.collecting import rollout
    from offrl.api.data import load_dataset
    from offrl.api.estimating import estimate
    from offrl.api.evaluating import evaluate, value_pairs
    from offrl.api.plots import plot_curves, plot_dataset, plot_pairs, plot_sweep
    from offrl.api.policies import export_onnx, load_policy
    from offrl.api.selecting import Selection, select
    from offrl.api.training import Behavior, behave, fit, sweep
    from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
    from offrl.core.buffer import Buffer
    from offrl.core.errors import UserError
    from offrl.core.spaces import Spec
    from offrl.policies.policy import Policy

# Each is imported when it is first used, because torch takes seconds.
_MODULES = {
    "api.data": ("load_dataset",),
    "api.collecting": ("rollout",),
    "api.training": ("fit", "sweep", "behave", "Behavior"),
    "api.selecting": ("select", "Selection"),
    "api.policies": ("load_policy", "export_onnx"),
    "api.estimating": ("estimate",),
    "api.evaluating": ("evaluate", "value_pairs"),
    "api.plots": ("plot_curves", "plot_pairs", "plot_dataset", "plot_sweep"),
    "core.agent": ("Agent", "AgentConfig", "Batch", "Noise", "Update"),
    "core.buffer": ("Buffer",),
    "core.errors": ("UserError",),
    "core.spaces": ("Spec",),
    "policies.policy": ("Policy",),
}
__all__ = [
    "Agent",
    "AgentConfig",
    "Batch",
    "Behavior",
    "Buffer",
    "Noise",
    "Policy",
    "Selection",
    "Spec",
    "Update",
    "UserError",
    "behave",
    "estimate",
    "evaluate",
    "export_onnx",
    "fit",
    "load_dataset",
    "load_policy",
    "plot_curves",
    "plot_dataset",
    "plot_pairs",
    "plot_sweep",
    "rollout",
    "select",
    "sweep",
    "value_pairs",
]


def __getattr__(name: str) -> Any:
    if name == "blocks":
        return importlib.import_module("offrl.blocks")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"offrl.{module}"), name)
    raise AttributeError(f"module 'offrl' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "blocks"]
