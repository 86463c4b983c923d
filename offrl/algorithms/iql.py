"""IQL: Kostrikov, Nair and Levine, Offline Reinforcement Learning with Implicit Q-Learning
(ICLR 2022). No critic is ever asked about an action outside the data:

    V minimises |τ − 1(u < 0)|·u², with u = minⱼ Q′ⱼ(s, a) − V(s)
    π maximises min(exp(β·u), 100)·log π(a|s), at a rate that falls as a cosine
    each Qⱼ minimises (r + γ·(1 − terminated)·V(s′) − Qⱼ(s, a))²
"""

import torch
from torch import Tensor, nn

from offrl.algorithms.families.implicit import Implicit, ImplicitConfig
from offrl.blocks.networks import Actor, TwinCritic
from offrl.blocks.stochastic import gaussian_log_density
from offrl.core.spaces import Spec


class IQL(Implicit):
    Config = ImplicitConfig

    def __init__(self, config: ImplicitConfig, spec: Spec) -> None:
        actor = Actor(spec.observation.size, config.hidden, spec.action.size)
        # A spread that does not depend on the state.
        actor.log_std = nn.Parameter(torch.zeros(spec.action.size))
        super().__init__(config, spec, actor, TwinCritic(spec.pair_size, config.hidden))

    def log_density(self, state: Tensor, action: Tensor) -> Tensor:
        log_std = self.actor.get_parameter("log_std").clamp(-5, 2)
        return gaussian_log_density((action - self.actor(state)) / log_std.exp(), log_std)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation)
