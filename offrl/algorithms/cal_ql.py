"""Cal-QL: Nakamoto et al., Cal-QL: Calibrated Offline RL Pre-Training for Efficient Online
Fine-Tuning (NeurIPS 2023). CQL, whose penalty stops at what the data went on to get:

    in log ∫ exp Qⱼ(s, ·), the policy's actions count with max(Qⱼ(s, a), G)

G is the row's discounted return-to-go. So values stay on the scale of real returns, and fine-tuning
does not begin by unlearning.

Departures: CQL's. Past a time limit, G goes on with the episode's mean reward, where the authors
stop. The rows of an episode that is still being played have no floor.
"""

import torch
from torch import Tensor

from offrl.algorithms.families.conservative import Conservative, ConservativeConfig
from offrl.core.agent import Batch


class CalQL(Conservative):
    Config = ConservativeConfig
    estimates = "a lower bound on the policy's value, held up to the data's own"
    needs_return_to_go = True

    def penalised(self, batch: Batch, values: Tensor) -> Tensor:
        n, floor = self.config.action_samples, batch.extras["return_to_go"].unsqueeze(-1)
        return torch.cat([values[..., :n], values[..., n:].maximum(floor)], dim=-1)
