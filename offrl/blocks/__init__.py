"""What algorithms are built from: networks, the optimiser, targets and losses."""

from offrl.blocks.discrete import best_allowed, pick
from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import MLP, Actor, Critic, TwinCritic, one_hot, repeated
from offrl.blocks.stochastic import SquashedGaussian, Temperature, gaussian_log_density

__all__ = [
    "MLP",
    "Actor",
    "Adam",
    "Critic",
    "SquashedGaussian",
    "Target",
    "Temperature",
    "TwinCritic",
    "best_allowed",
    "gaussian_log_density",
    "one_hot",
    "pick",
    "repeated",
    "td_loss",
    "td_target",
]
