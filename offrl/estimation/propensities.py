"""The chance that the logger gave each of its discrete actions, where the log does not say."""

from collections.abc import Callable

import torch
from torch import Tensor

from offrl.core.agent import Noise
from offrl.core.buffer import Array
from offrl.core.settings import derive_seed
from offrl.estimation.encoding import Encoding, as_states
from offrl.estimation.ensembles import Rows, fit_until_overfitting, take
from offrl.estimation.logs import Logs

_SMALLEST = 0.005


def fitted_propensities(logs: Logs, encoding: Encoding) -> Array:
    """Each row's comes from a classifier that never saw its episode."""
    noise, folds = Noise(derive_seed("propensities", logs.seed)), logs.folds(2)
    states, actions = as_states(logs.buffer.observation), torch.from_numpy(logs.buffer.action)

    def loss(network: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        log_chances = network(encoding.states(take(states, rows))).log_softmax(-1)
        return -(log_chances * encoding.actions(take(actions, rows))).sum(-1)

    sizes, held_out = (
        (encoding.state_size, 64, 64, logs.spec.action.size),
        Rows(folds, noise).draw(4096),
    )
    network = fit_until_overfitting(sizes, loss, Rows(~folds, noise).draw, held_out, 3000, noise)
    parts = torch.arange(len(states)).expand(2, -1).split(16_384, 1)
    chances = (-torch.cat([loss(network, rows) for rows in parts], 1)).exp().numpy()
    return (chances * folds).sum(0).clip(_SMALLEST)
