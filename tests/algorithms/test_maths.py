"""Each algorithm's losses against numbers worked by hand.

Networks are made constant, or linear in the action, and learning rates are all but zero.
DDPG, BCQ and discrete BCQ are held to the authors' numbers in test_recorded_updates.py.
"""

import math

import pytest
import torch
from pytest import approx

from offrl.blocks.networks import one_hot
from offrl.core.agent import Batch, Noise
from tests.helpers import CONTINUOUS, DISCRETE, TABULAR, ZeroNoise, make_agent

STILL = {"actor_lr": 1e-12, "critic_lr": 1e-12}
SMALL = {"hidden": (4, 4), "gamma": 0.5}
LOG_NORMAL = -0.5 * math.log(2 * math.pi)  # the standard normal's log density at 0


def constant(network, *outputs):
    with torch.no_grad():
        network.layers[-1].weight.zero_()
        network.layers[-1].bias.copy_(torch.tensor(outputs))


def twins(agent, online, target):
    for critics, values in ((agent.critics, online), (agent.critics_target.network, target)):
        constant(critics, *([value] for value in values))


def batch(action=((0.5, -0.5), (0.5, -0.5)), **more):
    """Two rows with reward 1; the second terminates."""
    seen = torch.ones(2, 5)
    return Batch(seen, torch.tensor(action), torch.ones(2), seen, torch.tensor([0.0, 1.0]), **more)


def losses_of(agent, rows, noise=None):
    noise = noise or ZeroNoise()
    losses = agent.update(rows, noise).losses
    losses |= agent.delayed_update(rows, noise) if agent.delay else {}
    return {name: loss.item() for name, loss in losses.items()}


def test_bc():
    agent = make_agent("bc", CONTINUOUS)
    constant(agent.network, math.atanh(0.5), 0.0)
    assert losses_of(agent, batch()) == approx({"policy_loss": (0 + 0.25) / 2})
    agent = make_agent("bc", DISCRETE)
    constant(agent.network, math.log(2), 0.0, 0.0)
    assert losses_of(agent, batch((0, 2))) == approx(
        {"policy_loss": (math.log(2) + math.log(4)) / 2}
    )


def test_vae_bc():
    agent = make_agent("vae_bc", CONTINUOUS, vae_hidden=(4, 4), latent_size=1)
    constant(agent.vae.encoder, 1.0, math.log(2))
    constant(agent.vae.decoder, 0.0, 0.0)
    kl = 0.5 * (1 + 4 - 1) - math.log(2)
    assert losses_of(agent, batch()) == approx({"vae_loss": 0.25 + 0.5 * kl})


@pytest.mark.parametrize(
    ("target", "next_value"), [("plain", 3), ("target_network", 8), ("double", 6)]
)
def test_dqn_targets(target, next_value):
    agent = make_agent("dqn", DISCRETE, target=target, **SMALL)
    constant(agent.q, 1.0, 3.0, 2.0)
    constant(agent.q_target.network, 4.0, 6.0, 8.0)
    assert agent.update(batch((0, 2)), ZeroNoise()).td_error.tolist() == [-next_value / 2, 1]


def test_dqn_discretises_each_dimension_on_its_own():
    agent = make_agent("dqn", CONTINUOUS, bins=3, target="plain", **SMALL)
    constant(agent.q, 0.0, 1.0, 4.0, 2.0, 0.0, 0.0)
    assert agent.act(torch.ones(1, 5)).tolist() == [[1, -1]]
    assert agent.value(torch.ones(1, 5), torch.tensor([[0.4, -0.6]])).item() == (1 + 2) / 2
    expected = ((1.5 - 2.5) ** 2 + (1.5 - 1) ** 2) / 2  # y = 1 + 0.5·(4 + 2)/2, and 1
    assert losses_of(agent, batch([(0.4, -0.6)] * 2)) == approx({"critic_loss": expected})


def test_dqn_copies_or_moves_its_target():
    for settings, delay, moved_to in (({"target_period": 7}, 7, 4.0), ({"tau": 0.25}, 1, 1.0)):
        agent = make_agent("dqn", DISCRETE, lr=1e-12, **settings, **SMALL)
        constant(agent.q, 4.0, 4.0, 4.0)
        constant(agent.q_target.network, 0.0, 0.0, 0.0)
        agent.update(batch((0, 2)), ZeroNoise())
        assert agent.q_target(torch.ones(1, 5))[0, 0, 0].item() == 0 and agent.delay == delay
        agent.delayed_update(batch((0, 2)), ZeroNoise())
        assert agent.q_target(torch.ones(1, 5))[0, 0, 0].item() == approx(moved_to)


def test_discrete_bcq_masks_without_nan():
    agent = make_agent("discrete_bcq", DISCRETE, **SMALL)
    constant(agent.q, -1e9, 1e9, -2e9)
    constant(agent.imitator, 0.0, -1e30, math.log(0.5))
    assert agent.act(torch.ones(1, 5)).item() == 0


# With critics at 2 and 5 and targets y = (1 + 0.5·4, 1):
TWIN_LOSS = ((2 - 3) ** 2 + (2 - 1) ** 2) / 2 + ((5 - 3) ** 2 + (5 - 1) ** 2) / 2


@pytest.mark.parametrize(("name", "policy_loss"), [("td3", -2), ("td3_bc", 0.25 - 2.5)])
def test_td3_and_td3_bc(name, policy_loss):
    agent = make_agent(name, CONTINUOUS, **SMALL, **STILL)
    twins(agent, online=(2.0, 5.0), target=(6.0, 4.0))
    constant(agent.actor, 0.0, 0.0)
    assert agent.delay == 2
    assert losses_of(agent, batch()) == approx(
        {"critic_loss": TWIN_LOSS, "policy_loss": policy_loss}
    )


def test_rebrac_with_clipped_target_noise():
    class LargeNoise(ZeroNoise):
        def normal(self, *shape):
            return torch.full(shape, 100.0)

    agent = make_agent(
        "rebrac", CONTINUOUS, actor_penalty=3.0, critic_penalty=2.0, **SMALL, **STILL
    )
    twins(agent, online=(2.0, 5.0), target=(9.0, 6.0))
    constant(agent.actor, 0.0, 0.0)
    constant(agent.actor_target.network, 0.0, 0.0)
    rows = batch(extras={"next_action": torch.tensor([[0.5, -0.5]] * 2)})
    # ã′ = (0.5, 0.5) is at a squared distance of 1, so the next value is 6 − 2·1.
    expected = {"critic_loss": TWIN_LOSS, "policy_loss": 3 * 0.5 - 1}
    assert losses_of(agent, rows, LargeNoise()) == approx(expected)


@pytest.mark.parametrize(
    ("value", "side", "weight"),
    [(3.0, 0.7, math.exp(3)), (6.0, 0.3, math.exp(-6)), (0.0, 0.7, 100)],
)
def test_iql(value, side, weight):
    agent = make_agent("iql", CONTINUOUS, lr=1e-12, **SMALL)
    twins(agent, online=(1.0, 1.0), target=(6.0, 4.0))
    constant(agent.state_critic, value)
    constant(agent.actor, 0.0, 0.0)
    assert losses_of(agent, batch()) == approx(
        {
            "value_loss": side * (4 - value) ** 2,
            "policy_loss": -weight * 2 * (LOG_NORMAL - 0.125),
            "critic_loss": (0.5 * value) ** 2,
        },
        rel=1e-5,
        abs=1e-9,
    )


def test_sac():
    agent = make_agent("sac", CONTINUOUS, **SMALL, **STILL)
    log_density = 2 * (LOG_NORMAL - math.log(1 - 0.6**2))
    twins(agent, online=(2.0, 5.0), target=(9.0, 4 + log_density))
    constant(agent.actor.network, math.atanh(0.6), -math.atanh(0.6), 0.0, 0.0)
    expected = {"critic_loss": TWIN_LOSS, "policy_loss": log_density - 2, "temperature": 1}
    assert losses_of(agent, batch()) == approx(expected, rel=1e-5)
    assert agent.temperature.log_alpha < 0  # its entropy, 0.95, is above the target of −2


def test_cql():
    agent = make_agent("cql", CONTINUOUS, **SMALL, **STILL)
    twins(agent, online=(2.0, 5.0), target=(6.0, 4.0))
    constant(agent.actor.network, 0.0, 0.0, 0.0, 0.0)
    losses = losses_of(agent, batch())
    # A third of the samples have density 1/4, and the rest 1/(2π).
    gap = math.log((4 + 2 * 2 * math.pi) / 3)
    assert losses["conservative_loss"] == approx(5 * 2 * gap, rel=1e-5)
    assert losses["critic_loss"] == approx(TWIN_LOSS)
    # Both dimensions are 0.5 off, which is also the batch's typical gap.
    assert losses["policy_loss"] == approx(2 * LOG_NORMAL - 2 + 0.002 * 0.5 / 0.251**2, rel=1e-5)


@pytest.mark.parametrize(("floor", "counted"), [(-math.inf, (2, 5)), (3.0, (3, 5))])
def test_cal_ql_stops_pushing_the_policys_actions_down_at_the_return_to_go(floor, counted):
    agent = make_agent("cal_ql", CONTINUOUS, **SMALL, **STILL)
    twins(agent, online=(2.0, 5.0), target=(6.0, 4.0))
    constant(agent.actor.network, 0.0, 0.0, 0.0, 0.0)
    losses = losses_of(agent, batch(extras={"return_to_go": torch.full((2,), floor)}))
    gaps = [
        math.log((4 * math.exp(value) + 4 * math.pi * math.exp(own)) / 3) - value
        for value, own in zip((2, 5), counted, strict=True)
    ]
    assert losses["conservative_loss"] == approx(5 * sum(gaps), rel=1e-5)


def linear(network, *weights):
    """Each member gives weights·input, through one hidden unit that stays positive."""
    first, last = network.layers
    with torch.no_grad():
        first.weight.copy_(torch.tensor(weights)[:, None]), first.bias.fill_(100)
        last.weight.fill_(1), last.bias.fill_(-100)


@pytest.mark.parametrize(("third", "cosines"), [((2.0, 0), 1), ((-2.0, 0), -1), ((1.0, 1), 2**0.5)])
def test_edac_penalises_critics_whose_slopes_agree(third, cosines):
    agent = make_agent("edac", CONTINUOUS, hidden=(1,), critics=3, **STILL)
    linear(agent.critics, *([0.0] * 5 + list(slope) for slope in ((1, 0), (0, 3), third)))
    # Each pair counts twice, and the sum is divided by N − 1.
    assert losses_of(agent, batch())["diversity_loss"] == approx(2 * cosines / 2, rel=1e-5)


@pytest.mark.parametrize("unsure", [0.0, 2.0])
@pytest.mark.parametrize("name", ["mopo", "mobile"])
def test_mopo_and_mobile_pay_less_where_the_models_are_unsure(name, unsure):
    agent = make_agent(name, CONTINUOUS, hidden=(1,), gamma=0.5, penalty=1.5, **STILL)
    constant(agent.critics, [0.0], [0.0]), constant(agent.actor.network, 0.0, 0.0, 0.0, 0.0)
    linear(agent.critics_target.network, [4.0] + [0] * 6, [8.0] + [0] * 6)
    # The lower target values are 4 − u, 4 and 4 + u, whose standard deviation is u.
    by_model = (1 + unsure / 4 * torch.tensor([-1.0, 0, 1]))[:, None].expand(2, 3, 5)
    extras = {"uncertainty": torch.full((2,), unsure), "model_observations": by_model}
    next_value = 4 - (name == "mopo") * 0.2 * 2 * LOG_NORMAL
    expected = [1 + 0.5 * next_value - 1.5 * unsure, 1 - 1.5 * unsure]
    assert -agent.update(batch(extras=extras), ZeroNoise()).td_error.numpy() == approx(
        expected, rel=1e-4
    )


ONLY_TWO = DISCRETE.model_copy(update={"allowed_by": (None, None, ())})


@pytest.mark.parametrize(("spec", "allowed", "next_value"), [(DISCRETE, 3, 6), (ONLY_TWO, 2, 8)])
def test_discrete_cql(spec, allowed, next_value):
    agent = make_agent("discrete_cql", spec, **SMALL, alpha=2)
    constant(agent.q, 1.0, 2.0, 3.0), constant(agent.q_target.network, 9.0, 8.0, 6.0)
    losses = losses_of(agent, batch((0, 0)))
    assert losses["critic_loss"] == approx((0.5 * next_value) ** 2 / 2)
    expected = math.log(sum(map(math.exp, range(1, allowed + 1)))) - 1
    assert losses["conservative_loss"] == approx(2 * expected, rel=1e-5)


@pytest.mark.parametrize(("spec", "allowed"), [(DISCRETE, 3), (ONLY_TWO, 2)])
def test_discrete_iql(spec, allowed):
    agent = make_agent("discrete_iql", spec, **SMALL, lr=1e-12, beta=1)
    constant(agent.critics, [2.0, 0, 0], [5.0, 0, 0]), constant(agent.actor, 0.0, 0.0, 0.0)
    (
        constant(agent.critics_target.network, [6.0, 0, 0], [4.0, 0, 0]),
        constant(agent.state_critic, 2.0),
    )
    losses = losses_of(agent, batch((0, 0)))
    assert losses["value_loss"] == approx(0.7 * 2**2)
    assert losses["policy_loss"] == approx(math.exp(2) * math.log(allowed), rel=1e-5)
    assert losses["critic_loss"] == approx((0 + 3**2 + 1 + 4**2) / 2)


def table_row(state, action, reward, following):
    states = one_hot(torch.tensor([state, following]), 6)
    return Batch(
        states[:1], torch.tensor([action]), torch.tensor([reward]), states[1:], torch.zeros(1)
    )


@pytest.mark.parametrize(
    ("target", "next_value"), [("plain", 3), ("target_network", 8), ("double", 6)]
)
def test_q_learning(target, next_value):
    agent = make_agent("q_learning", TABULAR, target=target, gamma=0.5, lr=0.5)
    agent.q.values[1], agent.q_target.network.values[1] = torch.tensor([[1.0, 3, 2], [4, 6, 8]])
    agent.update(table_row(0, 2, 1.0, 1), Noise(0))
    assert agent.q.values[0].tolist() == [0, 0, 0.5 * (1 + 0.5 * next_value)]


def test_double_q_learning():
    outcomes = set()
    for seed in range(8):
        agent = make_agent("double_q_learning", TABULAR, gamma=0.5)
        agent.q.values[1], agent.other.values[1] = torch.tensor([[1.0, 3, 2], [4, 6, 8]])
        agent.update(table_row(0, 0, 1.0, 1), Noise(seed))
        outcomes.add((agent.q.values[0, 0].item(), agent.other.values[0, 0].item()))
    assert outcomes == {(1 + 0.5 * 6, 0), (0, 1 + 0.5 * 2)}


def test_bcql():
    agent = make_agent("bcql", TABULAR, gamma=0.5, initial_value=10.0)
    agent.update(table_row(1, 2, -9.0, 2), Noise(0))  # nothing is known of state 2
    agent.update(table_row(0, 0, 1.0, 1), Noise(0))
    assert agent.q.values[1].tolist() == [10, 10, -9 + 0.5 * 10]
    assert agent.q.values[0, 0] == 1 + 0.5 * -4
