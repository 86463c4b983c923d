"""Whether the log holds anything like the states and actions that a policy gets to."""

import numpy as np
import torch
from torch import Tensor

from offrl.estimation.encoding import Encoding, as_states
from offrl.estimation.logs import Logs

_REFERENCES, _QUERIES = 30_000, 2000


class Coverage:
    """A step is outside the data if its nearest logged one is further than it is for 95% of the
    held-out steps. Distances are whitened, so an unusual mix of usual values counts too."""

    def __init__(self, logs: Logs, encoding: Encoding) -> None:
        self.encoding, buffer, rng = encoding, logs.buffer, logs.rng("coverage")

        def pairs(among: np.ndarray, most: int) -> tuple[Tensor, Tensor]:
            rows = rng.permutation(np.flatnonzero(among))[:most]
            return as_states(buffer.observation[rows]), torch.from_numpy(buffer.action[rows])

        held_out = logs.folds(10)[0]
        points = self._points(*pairs(~held_out, _REFERENCES))
        variances, axes = torch.linalg.eigh(points.T.cov().double())
        self.whitening = (axes / (variances + 0.02).sqrt()).float()
        self.references = points @ self.whitening
        self.limit = float(self.distances(*pairs(held_out, _QUERIES)).quantile(0.95)) + 0.05

    def _points(self, states: Tensor, actions: Tensor) -> Tensor:
        encode = self.encoding if self.encoding.spec.observation.discrete else self.encoding.plain
        return encode(states, actions)

    def distances(self, states: Tensor, actions: Tensor) -> Tensor:
        queries = self._points(states, actions) @ self.whitening
        return torch.cat(
            [torch.cdist(part, self.references).amin(1) for part in queries.split(250)]
        )

    def share_outside(self, states: Tensor, actions: Tensor) -> float:
        """Beyond the 5% that the logger's own steps would have."""
        share = float((self.distances(states, actions) > self.limit).float().mean())
        return max(0.0, (share - 0.05) / 0.95)
