from typing import Any

from offrl.api.arguments import env_argument, progress_bar
from offrl.api.policies import AnyPolicy, as_policy
from offrl.core.buffer import Buffer
from offrl.core.parsing import parse
from offrl.engine.numerics import repeatable
from offrl.policies.policy import Policy
from offrl.training.collecting import Collector
from offrl.training.settings import RolloutPlan, check_collection


def rollout(
    policy: AnyPolicy,
    steps: int,
    *,
    env: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    noise: float = 0.0,
    random_action_prob: float = 0.0,
    seed: int = 0,
    progress: bool | None = None,
) -> Buffer:
    """Plays a fixed policy and logs it, by default in the environment of the policy's own data."""
    player = as_policy(policy)
    own = player.spec.env if isinstance(player, Policy) and not (env or env_kwargs) else None
    settings = {
        "steps": steps,
        "noise": noise,
        "random_action_prob": random_action_prob,
        "seed": seed,
    }
    plan = parse(RolloutPlan, settings | {"env": own or env_argument(env, env_kwargs)}, "")
    collector = Collector(plan, player.acting_in)
    check_collection(plan, collector.header.spec)
    with repeatable(), progress_bar("rollout", plan.steps, "steps", progress) as bar:
        while not collector.finished:
            collector.advance()
            bar.update(min(collector.rows, plan.steps) - bar.n)
    return collector.buffer()
