"""Settings of the rounds that cannot go together, and what each discloses."""

import kit
import pytest

from fedweave import InputError, Job, check
from fedweave.settings.rounds import cohort_threshold

MASKS = {"privacy": {"secure_aggregation": True}}


def job(training, count=6, **tables):
    parties = {f"p{number}": {"nodes": "nodes.csv"} for number in range(count)}
    return Job(task="node-classification", parties=parties, training=training, **tables)


@pytest.mark.parametrize(
    ("training", "tables", "reason"),
    [
        ({"aggregation": "median"}, MASKS, "which masks hide"),
        ({"strategy": "fedbuff"}, MASKS, "which masks hide"),
        ({"compression": "top-k"}, MASKS, "which masks hide"),
        ({"parties_per_round": 1}, MASKS, "which masks hide"),
        ({"aggregation": "median", "compression": "top-k"}, {}, "the middle value is zero"),
        ({"aggregation": "median", "strategy": "fedbuff"}, {}, "can fill the buffer"),
        ({"aggregation": "median", "strategy": "scaffold"}, {}, "exact mean"),
        ({"aggregation": "median", "parties_per_round": 2}, {}, "none can be outvoted"),
        ({"aggregation": "median", "parties_per_round": 3, "selection": "power-of-choice"}, {}, "by lying"),
        ({"aggregation": "median"}, {"privacy": {"cross_edges": "exact"}}, "a piece of one gradient"),
        ({"aggregation": "median"}, {"privacy": {"min_parties": 2}}, "can outvote neither"),
        ({"aggregation": "trimmed-mean", "trim": 0.1}, {}, "less than one"),
        ({"strategy": "fedbuff", "compression": "quantise"}, {}, "it shortens a sum"),
        ({"strategy": "fedbuff", "deadline": 1.0}, {}, "waits for nobody"),
        ({"strategy": "fedbuff", "parties_per_round": 3}, {}, "no rounds to be selected for"),
        ({"strategy": "scaffold", "optimizer": "adam"}, {}, "only for plain steps"),
        ({"strategy": "scaffold", "compression": "layers"}, {}, "exact mean"),
        ({"strategy": "fedsgd"}, {}, "must be one of gradient"),
        ({"parties_per_round": 7}, {}, "only 6 parties"),
        ({"parties_per_round": 3}, {"privacy": {"cross_edges": "exact"}}, "every party in every round"),
        ({"parties_per_round": 3}, {"topology": "peers"}, "in step with the others"),
        ({"parties_per_round": 3, "deadline": 1.0}, {}, "all 3 parties of a round are needed"),
        ({"deadline": 1.0}, {"count": 3}, "lower privacy.min_parties"),
        ({"deadline": 1.0}, {"topology": "peers"}, "would not agree"),
        ({"fine_tune": 2}, {"privacy": {"cross_edges": "scores"}}, "predict together"),
        ({"proximal": 0.1}, {}, 'only strategy = "fedprox" or "sfl" reads'),
        ({"bits": 4}, {}, 'only compression = "quantise" reads'),
        ({"selection": "quality-load"}, {}, "only a job that sets training.parties_per_round"),
        ({}, {"simulation": {"slowdown": {"p11": 2.0}}}, "no party 'p11'; did you mean 'p1'"),
    ],
)
def test_what_is_unsound_or_would_be_ignored_is_refused_with_the_reason(training, tables, reason):
    with pytest.raises(InputError, match=reason):
        job(training, **tables)


@pytest.mark.parametrize(
    ("training", "single", "resumable"),
    [
        ({"strategy": "fedadam", "parties_per_round": 4, "deadline": 9, "fine_tune": 1}, False, True),
        ({"strategy": "scaffold"}, False, True),
        ({"compression": "quantise"}, False, True),
        ({"compression": "top-k"}, True, True),
        ({"strategy": "fedbuff"}, True, False),
        ({"aggregation": "median"}, True, True),
        ({"parties_per_round": 2}, True, True),
        ({"parties_per_round": 3, "selection": "quality-load"}, True, True),
    ],
)
def test_what_a_setting_discloses_and_whether_it_resumes(training, single, resumable):
    keys = job(training)
    assert any("update" in effect.discloses for effect in keys.effects) == single
    assert all(effect.resumable for effect in keys.effects) == resumable
    assert not any(effect.discloses for effect in keys.as_one("p0").effects)


def test_a_robust_rule_needs_three_parties_with_training_rows():
    parties = kit.toy(60).parties()
    parties["c"]["nodes"]["split"] = "test"
    with pytest.raises(InputError, match="only a and b can train"):
        check(kit.job(parties, training={"aggregation": "median"}))


def test_the_threshold_among_the_selected_is_over_half_and_hides_each():
    keys = job({}, 100).naming("gcn")
    assert [cohort_threshold(keys, count) for count in (2, 3, 4, 10, 99)] == [2, 3, 3, 6, 50]
    assert cohort_threshold(job({}, 100, privacy={"min_parties": 90}), 10) == 9
