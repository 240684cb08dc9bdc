"""The game alone, against its definition and its axioms."""

from itertools import permutations

import numpy as np
import pytest

from fedweave.tasks.shapley import payout, share_out


def worth_with(sizes):
    """Diminishing returns, and a bonus for any two players of some size."""

    def worth(coalitions):
        held = [[sizes[player] for player in one if sizes[player]] for one in coalitions]
        return [1 + np.sqrt(sum(one)) + (len(one) >= 2) for one in held]

    return worth


def test_exact_values_are_the_mean_over_all_orders_with_twins_equal_and_a_null_player_at_zero():
    worth = worth_with([3, 3, 0, 1, 9])
    values, expected = share_out(5, worth, 32, np.random.default_rng(0)), np.zeros(5)
    for order in permutations(range(5)):
        expected[list(order)] += np.diff(worth([order[:size] for size in range(6)])) / 120
    assert values.shapley == pytest.approx(expected)
    assert values.shapley[0] == pytest.approx(values.shapley[1]) and values.shapley[2] == 0
    assert values.leave_one_out == pytest.approx(4 - np.sqrt([13, 13, 16, 15, 7]))
    assert not values.variance.any()


def test_sampled_values_add_up_and_their_error_bars_are_as_wide_as_their_errors():
    worth = worth_with([1, 2, 3, 5, 8, 13, 21, 0])
    exact = share_out(8, worth, 256, np.random.default_rng(0))
    runs = [share_out(8, worth, 64, np.random.default_rng(seed)) for seed in range(200)]
    for run in runs:
        assert run.shapley.sum() == pytest.approx(np.sqrt(53) + 1) and run.shapley[7] == 0
        assert np.array_equal(run.leave_one_out, exact.leave_one_out)
    errors = np.mean([(run.shapley - exact.shapley) ** 2 for run in runs], axis=0)
    assert errors.sum() == pytest.approx(np.mean([run.variance.sum() for run in runs]), rel=0.2)


def test_only_those_who_helped_are_paid():
    assert payout(np.array([3.0, -2.0, 1.0])).tolist() == [0.75, 0, 0.25]
    assert payout(np.array([-1.0, 0.0])).tolist() == [0, 0]
