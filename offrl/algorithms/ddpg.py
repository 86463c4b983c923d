"""DDPG: Lillicrap et al., Continuous Control with Deep Reinforcement Learning (ICLR 2016).

    y = r + γ·(1 − terminated)·Q′(s′, π′(s′))
    Q minimises (Q(s, a) − y)², then π maximises Q(s, π(s))

The defaults are those of the DDPG that the BCQ authors compare against.
"""

from torch import Tensor

from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import Actor, Critic
from offrl.core.agent import Agent, AgentConfig, Batch, Noise, Update
from offrl.core.settings import Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class DDPG(Agent):
    class Config(AgentConfig):
        hidden: Widths = (400, 300)
        tau: Fraction = 0.005
        actor_lr: Positive = 1e-3
        critic_lr: Positive = 1e-3
        critic_weight_decay: NonNegative = 0.0

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config
        self.actor = Actor(spec.observation.size, config.hidden, spec.action.size)
        self.critic = Critic(spec.pair_size, config.hidden)
        self.actor_target, self.critic_target = Target(self.actor), Target(self.critic)
        self.actor_adam = Adam(self.actor, config.actor_lr)
        self.critic_adam = Adam(self.critic, config.critic_lr, config.critic_weight_decay)

    def update(self, batch: Batch, noise: Noise) -> Update:
        state, next_state = batch.observation, batch.next_observation

        next_value = self.critic_target(next_state, self.actor_target(next_state))
        target = td_target(batch, self.config.gamma, next_value)
        critic_loss, td_error = td_loss(batch, self.critic(state, batch.action), target)
        self.critic_adam.minimise(critic_loss)

        policy_loss = -batch.mean(self.critic(state, self.actor(state)))
        self.actor_adam.minimise(policy_loss)

        self.critic_target.follow(self.config.tau)
        self.actor_target.follow(self.config.tau)
        return Update({"critic_loss": critic_loss, "policy_loss": policy_loss}, td_error)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critic(observation, action)
