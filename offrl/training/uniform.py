import torch
from torch import Tensor, nn

from offrl.core.agent import Noise


class UniformSampler(nn.Module):
    """Draws rows, with replacement, from those that are visible."""

    visible: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("visible", torch.zeros((), dtype=torch.float64))

    def set_visible(self, rows: int) -> None:
        """From now on the first `rows` rows may be drawn."""
        self.visible.fill_(rows)

    def draw(self, count: int, noise: Noise, progress: Tensor) -> tuple[Tensor, Tensor | None]:
        """Row numbers, and the weights that undo any sampling bias."""
        # float32 could not reach every row of a buffer with millions.
        return (noise.uniform(count, dtype=torch.float64) * self.visible).long(), None

    def learn_from(self, rows: Tensor, td_error: Tensor) -> None:
        """Hears the TD errors of the rows just drawn."""


class MixingSampler(UniformSampler):
    """Takes a fixed share of each batch from the first `old` rows, and the rest from later ones."""

    def __init__(self, old: int, share: float) -> None:
        super().__init__()
        self.old, self.share = old, share

    def draw(self, count: int, noise: Noise, progress: Tensor) -> tuple[Tensor, Tensor | None]:
        places, split = noise.uniform(count, dtype=torch.float64), round(self.share * count)
        new = self.old + places[split:] * (self.visible - self.old)
        return torch.cat([places[:split] * self.old, new]).long(), None
