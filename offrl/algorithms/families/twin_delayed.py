"""What TD3 and its offline descendants share: their settings, networks and bookkeeping."""

from torch import Tensor

from offrl.blocks.learning import Adam, Target, td_loss, td_target
from offrl.blocks.networks import Actor, TwinCritic
from offrl.core.agent import Agent, AgentConfig, Batch, Losses, Noise, Update
from offrl.core.settings import Count, Fraction, NonNegative, Positive, Widths
from offrl.core.spaces import Spec


class TwinDelayedConfig(AgentConfig):
    hidden: Widths = (400, 300)
    tau: Fraction = 0.005
    actor_lr: Positive = 1e-3
    critic_lr: Positive = 1e-3
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    policy_delay: Count = 2


class TwinDelayed(Agent):
    """Two critics learn at every update, and the actor and the targets at every few."""

    def __init__(self, config: TwinDelayedConfig, spec: Spec, layer_norm: bool = False) -> None:
        super().__init__(config, spec)
        self.shared, self.delay = config, config.policy_delay
        self.actor = Actor(spec.observation.size, config.hidden, spec.action.size)
        self.critics = TwinCritic(spec.pair_size, config.hidden, layer_norm=layer_norm)
        self.actor_target, self.critics_target = Target(self.actor), Target(self.critics)
        self.actor_adam = Adam(self.actor, config.actor_lr)
        self.critics_adam = Adam(self.critics, config.critic_lr)

    def next_value(self, batch: Batch, next_action: Tensor) -> Tensor:
        return self.critics_target(batch.next_observation, next_action).amin(0)

    def policy_loss(self, batch: Batch, action: Tensor) -> Tensor:
        """For each row, given the actor's own action there."""
        raise NotImplementedError

    def update(self, batch: Batch, noise: Noise) -> Update:
        config = self.shared
        jitter = config.target_noise * noise.normal(*batch.action.shape)
        jitter = jitter.clamp(-config.target_noise_clip, config.target_noise_clip)
        next_action = (self.actor_target(batch.next_observation) + jitter).clamp(-1, 1)
        target = td_target(batch, config.gamma, self.next_value(batch, next_action))
        loss, td_error = td_loss(batch, self.critics(batch.observation, batch.action), target)
        self.critics_adam.minimise(loss)
        return Update({"critic_loss": loss}, td_error)

    def delayed_update(self, batch: Batch, noise: Noise) -> Losses:
        loss = batch.mean(self.policy_loss(batch, self.actor(batch.observation)))
        self.actor_adam.minimise(loss)
        self.critics_target.follow(self.shared.tau)
        self.actor_target.follow(self.shared.tau)
        return {"policy_loss": loss}

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics.first(observation, action)
