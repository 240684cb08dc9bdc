"""The samplers against exact probabilities, and the accountant against another. No test here can be seeded."""

import math

import numpy as np
import pytest
from scipy import stats

from fedweave.privacy import noise
from fedweave.privacy.accounting import Spend, epsilon_of, noise_for

RARE = 1e-7


@pytest.mark.parametrize("bits", [1, 8])
def test_the_sampler_follows_the_exact_probabilities(bits):
    reach, count = 4 << bits, 400_000
    values = np.arange(-5 * reach, 5 * reach + 1)
    expected = np.bincount(values.clip(-reach, reach) + reach, np.exp(-(values**2) / 2 / 4**bits))
    drawn = np.bincount(noise.discrete_gaussian(count, bits).clip(-reach, reach) + reach, minlength=len(expected))
    assert stats.chisquare(drawn, expected * count / expected.sum()).pvalue > RARE


def test_the_rejection_step_is_exact_where_it_matters_most():
    count, fall = 100_000, round(0.6 * 2**49)
    leading = (noise.random_words(count) >> np.uint64(35)).astype(np.int64)
    survived = noise._survive(np.full(count, fall), 49, leading, 29).sum()
    assert stats.binomtest(int(survived), count, math.exp(-0.6)).pvalue > RARE


def test_noisy_values_lie_on_one_grid_whatever_the_input_and_rounding_is_paid_for():
    mechanism = noise.Gaussian(sensitivity=0.3, multiplier=2.0, size=50_000, quantum=2.0**-40)
    step = mechanism.deviation / 2**noise.SIGMA_BITS
    assert 2.0 * (0.3 + math.sqrt(50_000) * step) <= mechanism.deviation < 0.601
    for value in (0.0, math.pi * 1e-7):
        noisy = mechanism(np.full(50_000, value))
        assert not np.any(noisy % step) and not np.any(noisy % 2.0**-40)
        assert stats.kstest(noisy / mechanism.deviation, "norm").pvalue > RARE


def test_sampling_and_randomised_response_have_their_probabilities():
    assert len(noise.poisson_sample(7, 1.0)) == 7
    assert stats.binomtest(len(noise.poisson_sample(100_000, 0.03)), 100_000, 0.03).pvalue > RARE
    answers = np.bincount(noise.randomised_response(np.full(60_000, 2), 4, math.log(3)))
    assert stats.chisquare(answers, [10_000, 10_000, 30_000, 10_000]).pvalue > RARE


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_epsilon_agrees_with_opacus_and_with_the_exact_formula():
    from opacus.accountants import PRVAccountant

    other = PRVAccountant()
    other.history = [(1.5, 0.04, 2250)]
    assert epsilon_of([Spend(1.5, 0.04, 2000), Spend(1.5, 0.04, 250)], 1e-5) == pytest.approx(
        other.get_epsilon(1e-5), abs=0.02
    )
    # Balle and Wang's condition, solved for a sensitivity of 1. Four releases need twice the noise.
    assert noise_for(1, 1e-5, steps=4) == pytest.approx(2 * 3.7306, abs=1e-3)
    assert noise_for(16, 1e-4) == pytest.approx(0.318, abs=1e-3)


def test_the_noise_spends_nearly_all_of_the_budget_and_never_more():
    beside = Spend(5.0, 1.0, 2)
    found = noise_for(2, 1e-5, rate=0.1, steps=50, beside=beside)
    assert 1.99 < epsilon_of([Spend(found, 0.1, 50), beside], 1e-5) <= 2
