"""Behavior cloning: squared error on continuous actions, and cross-entropy on discrete ones.

The defaults are those of the BCQ paper's actor.
"""

from torch import Tensor

from offrl.blocks.discrete import pick
from offrl.blocks.learning import Adam
from offrl.blocks.networks import MLP
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.settings import Positive, Widths
from offrl.core.spaces import Spec


class BC(Agent):
    class Config(AgentConfig):
        hidden: Widths = (400, 300)
        lr: Positive = 1e-3

    actions = "any"
    estimates = None

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.discrete = spec.action.discrete
        self.network = MLP(spec.observation.size, config.hidden, spec.action.size)
        self.adam = Adam(self.network, config.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        output = self.masked(self.network(batch.observation), batch.observation)
        if self.discrete:
            loss = -batch.mean(pick(output.log_softmax(-1), batch.action))
        else:
            loss = batch.mean((output.tanh() - batch.action).square().mean(-1))
        self.adam.minimise(loss)
        return Update({"policy_loss": loss})

    def act(self, observation: Tensor) -> Tensor:
        output = self.masked(self.network(observation), observation)
        return output.argmax(-1) if self.discrete else output.tanh()
