"""What SAC's family shares: its networks, and an actor that maximises value plus entropy."""

from torch import Tensor

from offrl.blocks.learning import Adam, Target
from offrl.blocks.networks import Critic
from offrl.blocks.stochastic import SquashedGaussian, Temperature
from offrl.core.agent import Agent, AgentConfig, Batch, Losses, Noise, Update
from offrl.core.settings import BatchSize, Fraction, Positive, Real, Widths
from offrl.core.spaces import Spec


class SoftActorConfig(AgentConfig):
    hidden: Widths = (256, 256)
    batch_size: BatchSize = 256
    tau: Fraction = 0.005
    actor_lr: Positive = 3e-4  # the temperature's too
    critic_lr: Positive = 3e-4
    target_entropy: Real = -1.0  # for each dimension of the action
    initial_temperature: Positive = 1.0


class SoftActor(Agent):
    def __init__(self, config: SoftActorConfig, spec: Spec, critics: int = 2) -> None:
        super().__init__(config, spec)
        self.gamma, self.tau = config.gamma, config.tau
        self.actor = SquashedGaussian(spec.observation.size, config.hidden, spec.action.size)
        self.critics = Critic(spec.pair_size, config.hidden, members=critics)
        self.critics_target = Target(self.critics)
        self.temperature = Temperature(
            config.target_entropy * spec.action.size, config.actor_lr, config.initial_temperature
        )
        self.actor_adam = Adam(self.actor, config.actor_lr)
        self.critics_adam = Adam(self.critics, config.critic_lr)

    def critic_losses(self, batch: Batch, noise: Noise) -> tuple[Losses, Tensor]:
        """Losses whose sum the critics minimise, and the TD errors."""
        raise NotImplementedError

    def soft_value(self, state: Tensor, noise: Noise) -> Tensor:
        """minⱼ Q′ⱼ(s, a) − α·log π(a|s), a ~ π(·|s)"""
        action, log_density = self.actor.sample(state, noise)
        return self.critics_target(state, action).amin(0) - self.temperature() * log_density

    def policy_value(self, batch: Batch, action: Tensor) -> Tensor:
        """What the actor maximises in each row, beside its entropy."""
        return self.critics(batch.observation, action).amin(0)

    def update(self, batch: Batch, noise: Noise) -> Update:
        losses, td_error = self.critic_losses(batch, noise)
        first, *others = losses.values()
        self.critics_adam.minimise(sum(others, first))

        alpha = self.temperature()
        action, log_density = self.actor.sample(batch.observation, noise)
        policy_loss = batch.mean(alpha * log_density - self.policy_value(batch, action))
        self.actor_adam.minimise(policy_loss)
        self.temperature.tune(batch, log_density)

        self.critics_target.follow(self.tau)
        return Update({**losses, "policy_loss": policy_loss, "temperature": alpha}, td_error)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation)

    def sample(self, observation: Tensor, noise: Noise) -> Tensor:
        return self.actor.sample(observation, noise)[0]

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action, member=0)
