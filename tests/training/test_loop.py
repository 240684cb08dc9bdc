"""The round loop and its stopping rule, on validation figures that are given."""

import math
from contextlib import contextmanager

import pytest

from fedweave.store.checkpoint import LoopState
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds


class Scripted(Algorithm):
    """A number stands for a validation with that loss and that error."""

    def __init__(self, script):
        self.script = script
        self.decisions = []
        self.saved = False

    def validate(self, number):
        figure = self.script[number]
        return Validation(figure, figure) if isinstance(figure, int | float) else figure

    def advance(self, number, *, best, stop):
        self.decisions.append((number, best, stop))
        return None if stop else 10.0 * number

    @contextmanager
    def saved_if_stopped(self):
        try:
            yield
        except KeyboardInterrupt:
            self.saved = True
            raise


def stopping(script, **keys):
    return EarlyStopping(**{"max_rounds": len(script) - 1, "patience": 2, "has_validation": True, "sign": -1} | keys)


@pytest.mark.parametrize(
    ("script", "keys", "best", "last"),
    [
        ([None, 3, 2, 4, 4, 1], {}, 2, 4),
        ([None, 3, 2, 4, 4, 1], {"patience": 0}, 5, 5),
        ([None] * 6, {"has_validation": False}, 5, 5),
        ([None, None, 2, None, 3, None, 3, None, 1], {"interval": 2}, 2, 6),
        ([1, 2, 2, 2, 2, 2, 2], {"warm_up": 3}, 0, 5),
        ([1, 3, 2, 4, 4, 4], {"first_candidate": 1}, 2, 4),
        ([None] * 3, {"patience": 0}, 2, 2),
        ([None, math.nan, 2, math.nan, 3, 1], {}, 2, 4),
        ([Validation(None, loss) for loss in (1, 2, 3, 4)], {"needs_metric": True}, 3, 3),
        ([Validation(None, loss) for loss in (1, 2, 3, 4)], {}, 0, 2),
        ([Validation(metric, 4 - n) for n, metric in enumerate((0.9, 0.8, 0.7, 0.6))], {"sign": 1}, 0, 3),
        ([Validation(1, 1, ["a", "b"]), *(Validation(n, n, ["a"]) for n in (2, 3, 4, 5))], {}, 1, 3),
    ],
    ids=[
        "patience runs out",
        "no patience runs every round",
        "without validation rows the last is best",
        "patience counts validations",
        "a warm-up delays the count",
        "a round before the first candidate is never best",
        "if nothing was validated the last is best",
        "a loss that is no number never beats one",
        "without the metric that is needed the last is best",
        "the loss stands in for a metric that is not needed",
        "a falling loss keeps the run going",
        "other parties' rows start the comparison afresh",
    ],
)
def test_the_best_round_and_the_last(script, keys, best, last):
    state = run_rounds(Scripted(script), stopping(script, **keys))
    assert (state.best_round, len(state.history) - 1) == (best, last)


def test_each_round_is_reported_decided_and_entered_in_the_history():
    script = [None, Validation(0.5, 2.0), Validation(0.7, 3.0)]
    algorithm = Scripted(script)
    reports = []
    state = run_rounds(algorithm, stopping(script), lambda *report: reports.append(report), "fitting")
    assert reports == [("fitting", 0, 2), ("fitting", 1, 2), ("fitting", 2, 2)]
    assert algorithm.decisions == [(0, False, False), (1, True, False), (2, False, True)]
    assert state.history == [[0.0, None, None], [10.0, 2.0, 0.5], [None, 3.0, 0.7]]


def test_a_stopped_loop_goes_on_from_its_stored_state_as_if_it_had_not_stopped():
    script = [None, 3, 2, 4, 4, 1]

    def interrupt(title, done, total):
        if done == 3:
            raise KeyboardInterrupt

    algorithm = Scripted(script)
    state = LoopState({}, [])
    with pytest.raises(KeyboardInterrupt):
        run_rounds(algorithm, stopping(script), interrupt, state=state)
    assert algorithm.saved
    assert state.record()["kept_round"] == 2
    resumed = run_rounds(Scripted(script), stopping(script), state=LoopState.from_record(state.record(), {}))
    assert resumed == run_rounds(Scripted(script), stopping(script))
