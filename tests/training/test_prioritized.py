import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from offrl.core.agent import Noise, Prioritization
from offrl.training.prioritized import PrioritizedSampler

DRAWS = 100_000


def sampler_with(errors, capacity=None, **settings):
    sampler = PrioritizedSampler(capacity or len(errors), Prioritization(**settings))
    sampler.set_visible(len(errors))
    sampler.learn_from(torch.arange(len(errors)), errors)
    return sampler


def draw(sampler, progress=0.0):
    return sampler.draw(DRAWS, Noise(0), torch.tensor(progress))


@pytest.mark.parametrize(("rows", "capacity"), [(7, 7), (1500, 1500), (40_000, 2_000_000)])
@pytest.mark.parametrize("alpha", [0.6, 1.0])
def test_rows_are_drawn_in_proportion_to_their_priority(rows, capacity, alpha):
    errors = torch.randn(rows, generator=torch.Generator().manual_seed(0)) * torch.linspace(
        1, 5, rows
    )
    drawn, _ = draw(sampler_with(errors, capacity, alpha=alpha))
    assert drawn.max() < rows
    bins = np.arange(rows) * min(rows, 50) // rows
    expected = np.bincount(bins, (errors.abs().double().numpy() + 1e-6) ** alpha)
    counts = np.bincount(bins[drawn])
    assert chisquare(counts, expected * DRAWS / expected.sum()).pvalue > 0.001
    assert chisquare(counts).pvalue < 1e-9  # the control: they are not uniform


def test_the_weights_remove_the_bias():
    values = torch.linspace(0.1, 10, 2000)
    rows, weights = draw(sampler_with(values, alpha=1.0), progress=1.0)
    assert (weights * values[rows]).sum() / weights.sum() == pytest.approx(5.05, rel=0.02)
    assert values[rows].mean() > 6.5  # the control: unweighted


def test_weights_follow_the_formula_as_beta_rises():
    sampler = sampler_with(torch.tensor([1.0, -4.0]), alpha=1.0, beta=0.5)
    for progress, weight in ((0.0, 0.5), (0.5, 4**-0.75), (1.0, 0.25)):
        rows, weights = draw(sampler, progress)
        assert weights[rows == 0][0] == pytest.approx(1)
        assert weights[rows == 1][0] == pytest.approx(weight)


def test_a_new_row_gets_the_highest_priority_so_far():
    sampler = sampler_with(torch.tensor([1.0, 9.0]), capacity=5000, alpha=1.0)
    sampler.learn_from(torch.tensor([1]), torch.tensor([2.0]))
    sampler.set_visible(3)
    shares = torch.bincount(draw(sampler)[0]) / DRAWS
    np.testing.assert_allclose(shares, np.array([1, 2, 9]) / 12, atol=0.01)


def test_sums_that_drift_as_a_gpus_do_never_lead_to_an_empty_row(monkeypatch):
    cumsum = torch.Tensor.cumsum

    def drifting(tensor, dim):
        return cumsum(tensor, dim) * torch.linspace(1, 1.01, tensor.shape[-1])

    monkeypatch.setattr(torch.Tensor, "cumsum", drifting)
    rows, weights = draw(sampler_with(torch.ones(40), capacity=5000))
    assert rows.max() == 39 and weights.isfinite().all()
