"""Discrete IQL: Kostrikov, Nair and Levine, Offline Reinforcement Learning with Implicit Q-Learning
(ICLR 2022), with a softmax over the allowed actions as its policy:

    V minimises |τ − 1(u < 0)|·u², with u = minⱼ Q′ⱼ(s, a) − V(s)
    π maximises min(exp(β·u), 100)·log π(a|s), at a rate that falls as a cosine
    each Qⱼ minimises (r + γ·(1 − terminated)·V(s′) − Qⱼ(s, a))²

It acts with the likeliest action. The paper has only continuous actions.
"""

from torch import Tensor

from offrl.algorithms.families.implicit import Implicit, ImplicitConfig
from offrl.blocks.discrete import pick
from offrl.blocks.networks import MLP
from offrl.core.spaces import Spec


class TwinQ(MLP):
    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        state, action = inputs
        return pick(super().forward(state), action.expand(2, -1))


class DiscreteIQL(Implicit):
    Config = ImplicitConfig
    actions = "discrete"

    def __init__(self, config: ImplicitConfig, spec: Spec) -> None:
        sizes = spec.observation.size, config.hidden, spec.action.size
        super().__init__(config, spec, MLP(*sizes), TwinQ(*sizes, members=2))

    def log_density(self, state: Tensor, action: Tensor) -> Tensor:
        return pick(self.masked(self.actor(state), state).log_softmax(-1), action)

    def act(self, observation: Tensor) -> Tensor:
        return self.masked(self.actor(observation), observation).argmax(-1)
