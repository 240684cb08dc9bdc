import pytest
from report.example_results import crowd, example, with_party, without_test_rows

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.runs.outputs import verdict
from fedweave.store.result import JOB_MODEL, AloneModel, PartyVerdict, Tolerance


def text(result):
    return " ".join(verdict(result))


@pytest.mark.parametrize(
    ("gains", "headline"),
    [
        ({"a": 0.2, "b": 0.1}, "Joining was worth it overall."),
        ({"a": 0.3, "b": -0.1}, "Joining was worth it overall, but it hurt b."),
        ({"a": 0.01, "b": 0.0}, "Joining brought no clear gain overall."),
        ({"a": 0.1, "b": -0.1}, "Joining brought no clear gain overall, and it hurt b."),
        ({"a": -0.1, "b": -0.1}, "Joining was not worth it: overall, the parties did better alone."),
        ({"a": 0.0}, "This run has one party only, so there was no one to join."),
        ({"a": None, "b": None}, "This run cannot say whether joining was worth it: AUC is undefined."),
    ],
)
def test_headline(gains, headline):
    assert verdict(example(gains, metric="auc"))[0] == headline


def test_every_party_gets_its_outcome():
    lines = verdict(example({"a": 0.2, "b": -0.05, "c": 0.01, "d": None}, metric="auc"))
    assert "Joining was worth it for a." in lines
    assert "Joining was worse for b (0.850 alone, 0.800 together)." in lines
    assert "Joining brought no clear gain for c." in lines
    assert "No comparison for d: AUC undefined on the test rows there." in lines


def test_overall_figures_come_with_their_interval():
    assert verdict(example({"a": 0.01, "b": 0.01}))[1] == (
        "On 2,000 test rows, accuracy was 80.0% together and 79.0% with each party alone: a difference of "
        "+1.0 points (95% interval \N{MINUS SIGN}2.0 to +4.0), which is within noise."
    )


def test_a_lower_error_is_a_gain():
    said = text(example({"a": 0.1, "b": 0.1}, metric="rmse", unit=1000))
    assert said.startswith("Joining was worth it overall.")
    assert "RMSE (lower is better) was 800.0 together and 900.0 with each party alone" in said
    assert "4.00 behind one trained on all data pooled (796.0)" in said


def test_a_party_without_labels_could_only_guess():
    assert "With no labels to train alone, west could only guess" in text(
        with_party(example(), "west", trained_alone=False)
    )
    assert "guess" not in text(example())


@pytest.mark.parametrize("compare", [True, False])
def test_no_labelled_test_rows(compare):
    result = without_test_rows(example({"a": None, "b": None}, compare=compare), "a", "b")
    assert verdict(result)[0].startswith("There are no labelled test rows, so this run cannot say")


def test_one_party_without_test_rows():
    result = without_test_rows(example({"a": 0.1, "b": None}), "b")
    assert "There are no labelled test rows at b." in verdict(result)


def test_a_run_without_baselines_says_how_to_get_them():
    said = text(example(compare=False))
    assert "did not measure whether joining was worth it" in said
    assert "accuracy was 80.0%." in said
    assert "--compare" in said
    assert "--compare" not in text(example({"a": 0.0}, compare=False))


def test_synthetic_data_is_named_right_after_the_headline():
    assert "synthetic" in verdict(example(synthetic=True))[1]
    assert "synthetic" not in text(example())


@pytest.mark.parametrize(
    ("declared", "met", "certain", "words"),
    [
        (False, True, True, "within the default tolerance of 0.5 points."),
        (True, False, True, "outside the declared tolerance of 0.5 points."),
        (
            True,
            True,
            False,
            "within the declared tolerance of 0.5 points; the test rows are too few to be sure",
        ),
    ],
)
def test_tolerance(declared, met, certain, words):
    assert words in text(example(tolerance=Tolerance(value=0.005, declared=declared, met=met, certain=certain)))


def test_the_most_revealing_kind_is_named_whatever_the_order():
    last = verdict(example(kinds=("totals", "scores", "overlap")))[-1]
    assert '"scores"' in last
    assert MEANING[Kind.SCORES] in last


def test_raw_gets_a_blunt_warning():
    assert "gave raw data away" in text(example(kinds=("totals", "raw")))
    assert "raw" not in text(example())


def test_update_is_explained_also_beside_a_more_revealing_kind():
    assert "subtract its own part" in text(example({"a": 0.1, "b": 0.1}, kinds=("update", "scores")))
    assert "not hidden among other parties" in text(example(kinds=("update",)))


def test_a_hundred_parties_keep_the_verdict_short():
    result = crowd(100, kinds=(), rounds=1)
    hurt = sum(party.comparison.against_alone.outcome == "worse" for party in result.parties.values())
    assert f"it hurt {hurt} of the 100 parties" in verdict(result)[0]
    assert len(text(result)) < 1000


@pytest.mark.parametrize(("standard", "is_told"), [(0.75, True), (0.65, False), (0.5, False)])
def test_a_model_that_validation_passed_over_is_named_if_it_halves_the_gain(standard, is_told):
    result = example({"a": 0.2, "b": 0.2}, metric="auc")
    alone = AloneModel(
        model=JOB_MODEL,
        standard="random forest",
        validation={JOB_MODEL: 0.7, "random forest": 0.6},
        test={"job": {"auc": 0.6}, "standard": {"auc": standard}},
    )
    gain = PartyVerdict(outcome="worth it", difference=result.parties["a"].comparison.against_alone)
    said = text(with_party(result, "a", alone=alone, verdict=gain))
    assert (f"does better alone for a ({standard:.3f} against 0.600)" in said) == is_told
