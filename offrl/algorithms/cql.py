"""CQL(H): Kumar et al., Conservative Q-Learning for Offline Reinforcement Learning (NeurIPS 2020).

SAC's actor, with critics that are pushed down at all actions and up at the data's:

    y = r + γ·(1 − terminated)·minⱼ Q′ⱼ(s′, a′), a′ ~ π(·|s′)
    each Qⱼ minimises (Qⱼ(s, a) − y)² + w·[log ∫ exp Qⱼ(s, ·) − Qⱼ(s, a)]
    π maximises minⱼ Qⱼ(s, ã) − α·log π(ã|s) − c·‖π(s) − a‖² / σ⁴, ã ~ π(·|s)

The integral is importance-sampled from a uniform, from π(·|s) and from π(·|s′).
"""

from torch import Tensor

from offrl.algorithms.families.conservative import Conservative, ConservativeConfig
from offrl.core.agent import Batch


class CQL(Conservative):
    Config = ConservativeConfig
    estimates = "a lower bound on the policy's value"

    def penalised(self, batch: Batch, values: Tensor) -> Tensor:
        return values
