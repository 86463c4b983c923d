"""Your own actor-critic. `python examples/awac.py` trains it on Pendulum.

AWAC: Nair, Gupta, Dalal and Levine, Accelerating Online Reinforcement Learning with Offline
Datasets (2020). The actor imitates the data's actions, each weighted by its advantage:

    y = r + γ·(1 − terminated)·minⱼ Q′ⱼ(s′, a′), a′ ~ π(·|s′)
    π maximises exp[(Q(s, a) − Q(s, ã)) / λ]·log π(a|s), ã ~ π(·|s)

Beside a params.yaml, it is `algorithm: awac:AWAC`.
"""

import torch
from torch import Tensor, nn

import offrl
from offrl import Agent, AgentConfig, Batch, Noise, Spec, Update
from offrl.blocks import Actor, Adam, Target, TwinCritic, gaussian_log_density, td_loss, td_target


class AWAC(Agent):
    class Config(AgentConfig):
        hidden: tuple[int, ...] = (256, 256)
        batch_size: int = 256
        lr: float = 3e-4
        tau: float = 0.005
        temperature: float = 0.1  # λ

    replayable = True  # the update is pure tensor work

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.config = config
        self.mean = Actor(spec.observation.size, config.hidden, spec.action.size)
        self.log_std = nn.ParameterList([torch.zeros(spec.action.size)])
        self.critics = TwinCritic(spec.pair_size, config.hidden)
        self.critics_target = Target(self.critics)
        self.actor_adam = Adam(nn.ModuleList([self.mean, self.log_std]), config.lr)
        self.critics_adam = Adam(self.critics, config.lr)

    def update(self, batch: Batch, noise: Noise) -> Update:
        state, action, next_state = batch.observation, batch.action, batch.next_observation

        next_value = self.critics_target(next_state, self.sample(next_state, noise)).amin(0)
        target = td_target(batch, self.config.gamma, next_value)
        critic_loss, td_error = td_loss(batch, self.critics(state, action), target)
        self.critics_adam.minimise(critic_loss)

        advantage = self.value(state, action) - self.value(state, self.sample(state, noise))
        weight = (advantage.detach() / self.config.temperature).exp().clamp(max=100)
        (log_std,) = self.log_std
        log_density = gaussian_log_density((action - self.mean(state)) / log_std.exp(), log_std)
        policy_loss = -batch.mean(weight * log_density)
        self.actor_adam.minimise(policy_loss)

        self.critics_target.follow(self.config.tau)
        return Update({"critic_loss": critic_loss, "policy_loss": policy_loss}, td_error)

    def act(self, observation: Tensor) -> Tensor:
        return self.mean(observation)

    def sample(self, observation: Tensor, noise: Noise) -> Tensor:
        mean = self.mean(observation)
        return (mean + self.log_std[0].exp() * noise.normal(*mean.shape)).clamp(-1, 1)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).amin(0)


def main() -> tuple[float, float]:
    data = offrl.behave("random", "Pendulum-v1", 10_000, snapshots=1).experience
    policy = offrl.fit(AWAC, data, updates=6000, hidden=[64, 64], lr=1e-3, tau=0.02)
    logged, learned = (
        data.episode_returns().mean(),
        offrl.evaluate(policy, data, value_pairs=5)["return"][0],
    )
    print(f"Random actions return {logged:.0f}, and what AWAC learns from them {learned:.0f}.")
    return logged, learned


if __name__ == "__main__":
    main()
