"""The blocks do for a user's agent what torch's own would."""

import numpy as np
import pytest
import torch
from torch import nn

import offrl
from offrl.algorithms.registry import name_of
from offrl.blocks import MLP, Adam, Target, repeated
from offrl.blocks.networks import use_kernel
from offrl.engine import kernels
from offrl.policies.onnx_format import OnnxPolicy, onnx_bytes
from offrl.training.offline import Training
from tests.helpers import CONTINUOUS, finish, make_plan, random_buffer, same_state


class Dropping(offrl.Agent):
    estimates = None

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.network = nn.Sequential(
            nn.Linear(5, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 2)
        )
        self.adam = Adam(self.network, 1e-3)

    def update(self, batch, noise):
        assert self.network.training
        loss = (self.act(batch.observation) - batch.action).square().mean()
        self.adam.minimise(loss)
        return offrl.Update({"loss": loss})

    def act(self, observation):
        return self.network(observation).tanh()


def test_dropout_is_on_only_in_updates_and_repeats_exactly():
    plan, buffer = make_plan(name_of(Dropping), 200), random_buffer(CONTINUOUS)
    (run := Training(plan, buffer)).advance()
    seen, saved = buffer.observation[:9], run.save()
    saved = saved._replace(arrays={name: array.copy() for name, array in saved.arrays.items()})
    np.testing.assert_allclose(
        run.policy.act(seen), OnnxPolicy(onnx_bytes(run.policy)).act(seen), atol=1e-5
    )
    finish(run)
    torch.manual_seed(123)
    assert same_state(finish(Training(plan, buffer, saved=saved)).save(), run.save())


def test_a_target_follows_running_statistics_and_gathers_none_of_its_own():
    online = nn.BatchNorm1d(1, momentum=1)
    target = Target(online).train()
    online(torch.tensor([[3.0], [5.0]])), target(torch.tensor([[70.0], [90.0]]))
    target.follow(0.25)
    assert (target.network.running_mean.item(), target.network.num_batches_tracked) == (1, 1)


def test_an_mlp_sees_every_time_step():
    network, first, second = MLP(5, (8,), 2), torch.randn(4, 6, 3), torch.randn(4, 6, 2)
    for seen in (first, repeated(first[:, 0], 6)):
        each = torch.stack([network(seen[:, t], second[:, t]) for t in range(6)], 1)
        torch.testing.assert_close(network(seen, second), each)
        torch.testing.assert_close(network(torch.cat([seen, second], -1)), each)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("kernel", ["float32", "float32-onednn", "bfloat16"])
@pytest.mark.parametrize("size", [3, 60])
def test_members_equal_plain_networks_up_to_second_derivatives(kernel, size, monkeypatch):
    monkeypatch.setattr(kernels, "WIDE", 0)
    monkeypatch.setattr(kernels, "LARGE", 1000)
    torch.manual_seed(0)
    network = MLP(size + 2, (8, 8), 1, members=3)
    seen, done = repeated(torch.randn(5, size), 4), torch.randn(5, 4, 2, requires_grad=True)
    use_kernel(network, kernel)

    def plain(*inputs):
        x = torch.cat(inputs, -1).flatten(0, 1)
        for depth, layer in enumerate(network.layers):
            x = (x.relu() if depth else x) @ layer.weight.mT + layer.bias[:, None]
        return x.view(3, 5, 4, 1)

    def outcome(function):
        value = function(seen, done)
        (slope,) = torch.autograd.grad(value.tanh().sum(), done, create_graph=True)
        gradients = torch.autograd.grad(slope.square().sum(), list(network.parameters()))
        return torch.cat([part.flatten() for part in (value, slope, *gradients)])

    error = (outcome(network) - outcome(plain)).norm() / outcome(plain).norm()
    assert error < (0.1 if kernel == "bfloat16" else 1e-5)
    with torch.inference_mode():
        torch.testing.assert_close(network(seen, done, member=1), plain(seen, done)[1])


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)])
def test_elu_and_its_slope_equal_torchs(dtype, rtol):
    x = torch.tensor([-200, -3, -0.5, -1e-3, 0, 1e-3, 2, 200], dtype=dtype, requires_grad=True)
    ours, theirs = kernels.elu(x), nn.functional.elu(x)
    torch.testing.assert_close(ours, theirs, rtol=rtol, atol=1e-7)
    slopes = [torch.autograd.grad(y.sum(), x)[0] for y in (ours, theirs)]
    torch.testing.assert_close(*slopes, rtol=0, atol=rtol)
