"""TD7: Fujimoto et al., For SALE: State-Action Representation Learning for Deep Reinforcement
Learning (NeurIPS 2023). TD3+BC on learned embeddings, with norm(x) = x / mean |x|:

    f and g minimise ‖g(z, a) − z′‖², with z = norm(f(s)) and z′ stopped
    y = r + γ·(1 − terminated)·clip(minⱼ Q′ⱼ(s′, π′(s′) + clipped noise), the range of earlier y)
    each Qⱼ minimises Huber(Qⱼ(s, a) − y), on rows drawn in proportion to max(|δ|, 1)^0.4
    at every second update, π maximises mean Q − λ·mean |Q|·(π(s) − a)²

Q and π see z and g from a frozen copy of the encoders. Every 250 updates the targets are copied,
the frozen encoders become theirs, and the live ones are frozen.

Departures: there are no policy checkpoints, which the authors use only online.
"""

import copy
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from offrl.blocks.learning import Adam, Target, td_target
from offrl.blocks.networks import MLP, Actor
from offrl.core.agent import Agent, AgentConfig, Batch, Losses, Noise, Prioritization, Update
from offrl.core.settings import BatchSize, Count, NonNegative, Positive, Switch, Widths
from offrl.core.spaces import Spec
from offrl.engine.kernels import elu


def norm(x: Tensor) -> Tensor:
    return x / x.abs().mean(-1, keepdim=True).clamp(min=1e-8)


class Encoders(nn.Module):
    def __init__(self, spec: Spec, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.f = MLP(spec.observation.size, hidden, hidden[0], activation=elu)
        self.g = MLP(hidden[0] + spec.action.size, hidden, hidden[0], activation=elu)

    def forward(self, state: Tensor, action: Tensor | None = None) -> Tensor:
        """z of a state, or g of a z and an action."""
        return norm(self.f(state)) if action is None else self.g(state, action)


class EmbeddedActor(nn.Module):
    def __init__(self, spec: Spec, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.linear = MLP(spec.observation.size, (), hidden[0])
        self.body = Actor(2 * hidden[0], hidden, spec.action.size)

    def forward(self, state: Tensor, z: Tensor) -> Tensor:
        return self.body(norm(self.linear(state)), z)


class EmbeddedCritics(nn.Module):
    def __init__(self, spec: Spec, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.linear = MLP(spec.pair_size, (), hidden[0], members=2)
        self.body = MLP(3 * hidden[0], hidden, 1, members=2, activation=elu)

    def forward(self, state: Tensor, action: Tensor, g: Tensor, z: Tensor) -> Tensor:
        own = norm(self.linear(state, action))
        return self.body.each(own, g.expand_as(own), z.expand_as(own)).squeeze(-1)


class TD7(Agent):
    class Config(AgentConfig):
        hidden: Widths = (256, 256)
        batch_size: BatchSize = 256
        lr: Positive = 3e-4
        target_period: Count = 250
        target_noise: NonNegative = 0.2
        target_noise_clip: NonNegative = 0.5
        policy_delay: Count = 2
        cloning_weight: NonNegative = 0.1
        prioritized: Annotated[Prioritization | None, Switch] = Prioritization(
            alpha=0.4, beta=0, floor=1
        )

    seen_range: Tensor
    clip_range: Tensor

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config, self.delay, self.period = config, config.policy_delay, config.target_period
        self.encoders = Encoders(spec, config.hidden)
        self.frozen = copy.deepcopy(self.encoders).requires_grad_(False)
        self.actor = EmbeddedActor(spec, config.hidden)
        self.critics = EmbeddedCritics(spec, config.hidden)
        self.frozen_target = Target(self.frozen)
        self.actor_target, self.critics_target = Target(self.actor), Target(self.critics)
        self.encoders_adam = Adam(self.encoders, config.lr)
        self.actor_adam = Adam(self.actor, config.lr)
        self.critics_adam = Adam(self.critics, config.lr)
        self.register_buffer("seen_range", torch.tensor([1e8, -1e8]))
        self.register_buffer("clip_range", torch.zeros(2))

    def update(self, batch: Batch, noise: Noise) -> Update:
        config, state, action = self.config, batch.observation, batch.action
        next_state = batch.next_observation

        following = self.encoders(batch.extras.get("following_observation", next_state)).detach()
        encoder_loss = batch.mean(
            (self.encoders(self.encoders(state), action) - following).square().mean(-1)
        )
        self.encoders_adam.minimise(encoder_loss)

        z = self.frozen_target(next_state)
        jitter = config.target_noise * noise.normal(*action.shape)
        jitter = jitter.clamp(-config.target_noise_clip, config.target_noise_clip)
        chosen = (self.actor_target(next_state, z) + jitter).clamp(-1, 1)
        next_value = self.critics_target(next_state, chosen, self.frozen_target(z, chosen), z).amin(
            0
        )
        target = td_target(batch, config.gamma, next_value.clamp(*self.clip_range))
        seen = torch.cat([target, self.seen_range[:1]]), torch.cat([target, self.seen_range[1:]])
        self.seen_range.copy_(torch.stack([seen[0].amin(), seen[1].amax()]))

        values = self._values(state, action, self.frozen(state))
        huber = F.smooth_l1_loss(values, target.expand_as(values), reduction="none")
        critic_loss = batch.mean(huber.sum(0))
        self.critics_adam.minimise(critic_loss)
        losses = {"encoder_loss": encoder_loss, "critic_loss": critic_loss}
        return Update(losses, (values.detach() - target).abs().amax(0))

    def delayed_update(self, batch: Batch, noise: Noise) -> Losses:
        z = self.frozen(batch.observation)
        action = self.actor(batch.observation, z)
        values = self._values(batch.observation, action, z)
        cloning = values.detach().abs().mean() * (action - batch.action).square().mean(-1)
        loss = batch.mean(self.config.cloning_weight * cloning - values.mean(0))
        self.actor_adam.minimise(loss)
        return {"policy_loss": loss}

    def periodic_update(self) -> None:
        for target in (self.actor_target, self.critics_target, self.frozen_target):
            target.follow(1.0)
        self.frozen.load_state_dict(self.encoders.state_dict())
        self.clip_range.copy_(self.seen_range)

    def _values(self, state: Tensor, action: Tensor, z: Tensor) -> Tensor:
        return self.critics(state, action, self.frozen(z, action), z)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation, self.frozen(observation))

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self._values(observation, action, self.frozen(observation))[0]
