"""Each operation against plain integers, at the ends of its range too."""

import numpy as np
import pytest
import scipy.special
from mpc_kit import GROUPS, computed, play

from fedweave.comm.disclosure import Kind
from fedweave.errors import DisclosureError, ProtocolError
from fedweave.mpc import decode, encode, functions, stack
from fedweave.mpc.functions import FRACTION

pytestmark = pytest.mark.parametrize("group", GROUPS)


def within(bits, count=300, seed=0):
    """Signed values of all sizes below 2^bits."""
    rng = np.random.default_rng(seed)
    drawn = rng.integers(-(2**bits) + 1, 2**bits, count) >> rng.integers(bits, size=count)
    return np.append(drawn, [0, 1, -1, 2**bits - 1, -(2**bits) + 1])


def test_products_wrap_like_words(group):
    x = within(62)
    y = within(62, seed=1)
    assert np.array_equal(computed(lambda mpc, x, y: mpc.multiply(x, y), x, y, group=group), x * y)


def test_a_matrix_is_masked_once_for_many_products(group):
    rng = np.random.default_rng(0)
    matrix = rng.integers(-1000, 1000, (7, 40))
    vectors = rng.integers(-(2**40), 2**40, (2, 3, 40))

    def both(mpc, matrix, vectors):
        (masked,) = mpc.mask(matrix)
        return stack([mpc.matmul(masked * 2 + 1, vectors[0]), mpc.matmul(masked, vectors[1])])

    expected = [vectors[0] @ (2 * matrix + 1).T, vectors[1] @ matrix.T]
    assert np.array_equal(computed(both, matrix, vectors, group=group), expected)


@pytest.mark.parametrize("bits", [1, 7, 16, 37, 61])
def test_rescaling_is_exact_or_off_by_one(group, bits):
    x = within(62)
    assert np.array_equal(computed(lambda mpc, x: mpc.rescale(x, bits, exact=True), x, group=group), x >> bits)
    rough = computed(lambda mpc, x: mpc.rescale(x, bits), x, group=group)
    assert set(rough - (x >> bits)) <= {0, 1}
    assert np.array_equal(rough[x % 2**bits == 0], x[x % 2**bits == 0] >> bits)


def test_rough_rescaling_has_no_bias(group):
    """The mean of 40,000 draws has a deviation of 0.0022."""
    rough = computed(lambda mpc, x: mpc.rescale(x, 8), np.full(40_000, -64), group=group)
    assert rough.mean() == pytest.approx(-0.25, abs=0.015)


@pytest.mark.parametrize("width", [2, 4, 5, 16, 17, 22, 32, 47, 64])
def test_comparison_holds_over_its_whole_width(group, width):
    x = np.append(within(width - 1) if width > 2 else [0, 1, -1], -(2 ** (width - 1)))
    assert np.array_equal(computed(lambda mpc, x: mpc.numbers(mpc.below(x, [0], width)), x, group=group), [x < 0])


def test_one_value_is_compared_with_many_thresholds(group):
    x = within(10, 61).reshape(2, 33)
    thresholds = np.array([-1023, -1, 0, 1, 16, 17, 1023])
    found = computed(lambda mpc, x: mpc.numbers(mpc.below(x + 2**40, thresholds, 12)), x, group=group)
    assert np.array_equal(found, x < thresholds[:, None, None])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 17])
def test_conjunction(group, count):
    x = (np.random.default_rng(count).random((count, 200)) < 0.6 ** (1 / count)).astype(int)
    found = computed(lambda mpc, x: mpc.numbers(mpc.all_of(~mpc.below(x, [1], 2)[0])), x, group=group)
    assert np.array_equal(found, x.all(axis=0))


@pytest.mark.parametrize("count", [1, 2, 17, 18, 203])
def test_argmax_takes_the_first_of_equals(group, count):
    x = np.random.default_rng(count).integers(-9, 9, (12, count)) * 2**58
    assert np.array_equal(computed(lambda mpc, x: functions.argmax(mpc, x, 64), x, group=group), x.argmax(axis=1))


def test_sigmoid(group):
    x = np.append(np.linspace(-12, 12, 999), [-30_000, 30_000])
    found = decode(computed(lambda mpc, x: functions.sigmoid(mpc, x, 32), encode(x, FRACTION), group=group), FRACTION)
    assert np.abs(found - scipy.special.expit(x)).max() < 0.008
    assert found.min() > 0 and found.max() < 1


def test_softmax(group):
    x = np.random.default_rng(0).normal(size=(5, 400)) * np.geomspace(0.1, 3000, 400)
    found = decode(computed(lambda mpc, x: functions.softmax(mpc, x, 32), encode(x, FRACTION), group=group), FRACTION)
    assert np.abs(found - scipy.special.softmax(x, axis=0)).max() < 0.01


def test_reciprocal(group):
    x = np.abs(within(32))
    inverse = computed(lambda mpc, x: functions.reciprocal(mpc, x, 32), x, group=group)
    assert np.allclose(inverse * x / 2.0**48, x > 0, rtol=1e-4, atol=0)


def test_any_party_can_permute_and_undo_it(group):
    x = within(62, 95).reshape(2, 50)
    orders = {party: np.random.default_rng(ord(party)).permutation(50) for party in GROUPS[group][0]}

    def there_and_back(mpc, x):
        shuffles = [mpc.shuffle(party, 50, order if party == mpc.name else None) for party, order in orders.items()]
        permuted = mpc.permute([x] * len(shuffles), shuffles)
        return stack([*permuted, *mpc.permute(permuted, shuffles, back=True)])

    expected = [x[:, order] for order in orders.values()] + [x] * len(orders)
    assert np.array_equal(computed(there_and_back, x, group=group), expected)


def test_only_the_receiver_learns_a_value_and_every_party_enters_it(group):
    parties = GROUPS[group][0]

    def program(mpc):
        total = mpc.total((), np.array(ord(mpc.name[0])))
        return mpc.open(total, [parties[-1]], Kind.RESULTS, "a sum")

    outcome = play(program, group)
    assert {role: value for role, value in outcome.results.items() if value is not None} == {
        parties[-1]: sum(map(ord, parties))
    }
    for party in parties[:-1]:
        assert outcome.gates[party].ledger[Kind.RESULTS, parties[-1]].topics == {"a sum"}


@pytest.mark.parametrize(("to", "kind"), [([], Kind.TOTALS), (["a"], Kind.SEALED), (["nobody"], Kind.TOTALS)])
def test_nothing_is_opened_without_a_kind_and_a_receiver(group, to, kind):
    with pytest.raises(ProtocolError, match="without a kind of disclosure and a receiver"):
        play(lambda mpc: mpc.open(mpc.zeros(1), to, kind, "a value"), group)


def test_a_gate_stops_an_opening(group):
    from fedweave.comm.disclosure import Gate

    gates = {"a": Gate("a", [Kind.SEALED])}
    with pytest.raises(DisclosureError, match="a may not disclose"):
        play(lambda mpc: mpc.publish(mpc.zeros(1), "a value"), group, gates=gates)
