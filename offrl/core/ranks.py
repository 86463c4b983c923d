import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's ρ, or NaN for a constant. SciPy's takes half a second to import."""
    return float(pd.DataFrame(np.column_stack([first, second])).corr("spearman").to_numpy()[0, 1])
