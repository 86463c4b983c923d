import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's ρ, which a constant does not have."""
    varies = np.ptp(first) and np.ptp(second)
    return float(stats.spearmanr(first, second).statistic) if varies else math.nan
