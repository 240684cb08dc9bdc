from collections import Counter

import alerts_kit
import numpy as np
import pytest
import sealed_kit
from alerts_kit import read, reasons

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.core.attribution.base import NEIGHBOURS, OTHER_PARTIES
from fedweave.training.sealed.reasons import NAMES
from fedweave.training.sealed.results import RESULTS

BUDGET = {"alert_budget": 0.15}
SCORECARD = {"name": "linear", "scorecard": True, "bin_rows": 10}


def _graph(name="boosted-trees"):
    """A node is bad for its own `noise`, or for the `risk` of its neighbours at other parties."""
    toy = sealed_kit.rings(450)
    nodes = toy.nodes.set_index("id")
    both = toy.edges.set_axis(["dst", "src"], axis=1)
    heard = np.concatenate([toy.edges, both[["src", "dst"]]])
    around = nodes.risk[heard[:, 0]].groupby(heard[:, 1]).mean()[nodes.index]
    causes = nodes.assign(own=nodes.noise > 1.2, others=around > 0.65, around=around)
    toy.nodes["label"] = (causes.own | causes.others).astype(int).to_numpy()
    model = {"bins": 16, "layers": 1} if name == "boosted-trees" else {"propagation": 1}
    keys = sealed_kit.job(toy.parties(), name, rounds=5, model=model, data={"derive": False}, report=BUDGET)
    return keys, causes


def _vertical(table, model, **tables):
    parties = {"a": ["id", "label", "split", "country", "noise"], "b": ["id", "amount"]}
    views = {name: {"table": table[own].sample(frac=1, random_state=len(own))} for name, own in parties.items()}
    keys = {"task": "classification", "setting": "vertical", "parties": views, "model": model, "report": BUDGET}
    return keys | {"training": {"rounds": 4}} | tables


@pytest.mark.parametrize("name", ["boosted-trees", pytest.param("linear", marks=pytest.mark.slow)])
def test_a_sealed_graph_names_own_columns_and_all_neighbours_as_one(tmp_path, name):
    keys, causes = _graph(name)
    received = []
    result = fedweave.run(keys, tmp_path / "run", observer=lambda *delivery: received.append(delivery))
    assert sealed_kit.kinds(result) <= sealed_kit.FIVE_KINDS
    checked = Counter()
    for party in "abc":
        for alert in read(tmp_path / "run", party).itertuples():
            cause = causes.loc[alert.id]
            if name == "linear" and cause.noise > 1.5:  # Its neighbours' `noise` has the same weight, and may lead.
                assert f"noise = {cause.noise:.15g}" in (alert.reason_1, alert.reason_2, alert.reason_3)
                checked["own"] += 1
            elif cause.noise > 1.5 and cause.around < 0:
                assert alert.reason_1 == f"noise = {cause.noise:.15g}"
                checked["own"] += 1
            elif cause.around > 0.8 and cause.noise < 0:
                assert alert.reason_1 == NEIGHBOURS
                checked["others"] += 1
    assert min(checked["own"], checked["others"]) >= 3
    opened = {(to, message.tag) for to, _, message in received if message.kind is Kind.RESULTS}
    tags = [RESULTS, NAMES] if name == "boosted-trees" else [RESULTS]
    assert opened == {(party, tag) for party in "abc" for tag in tags}
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert read(tmp_path / "again").equals(read(tmp_path / "run"))


@pytest.mark.parametrize(
    ("model", "privacy"),
    [
        ({"name": "boosted-trees", "depth": 2}, {}),
        ({"name": "linear"}, {}),
        (SCORECARD, {}),
        *(
            pytest.param(model, {"sealed": False}, marks=pytest.mark.slow)
            for model in ({"name": "boosted-trees", "depth": 2}, {"name": "linear"}, SCORECARD)
        ),
    ],
)
def test_a_holder_learns_its_own_columns_and_one_name_for_the_others(tmp_path, model, privacy):
    table = alerts_kit.accounts(500)
    keys = _vertical(table, model, privacy=privacy)
    fedweave.run(keys, tmp_path / "run")
    alerts = read(tmp_path / "run")
    rows = table.set_index("id").loc[alerts.id]
    by_country = ((rows.country == "XX") & (rows.amount < 500)).to_numpy()
    by_amount = ((rows.country != "XX") & (rows.amount > 2500)).to_numpy()
    assert len(alerts) == 75
    assert set(alerts.reason_1[by_country]) == {"country = XX"}
    assert set(alerts.reason_1[by_amount]) == {OTHER_PARTIES}
    assert not reasons(alerts).stack().str.contains("amount").any()
    assert not (tmp_path / "run" / "parties" / "b" / "alerts.csv").exists()
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert read(tmp_path / "again").equals(alerts)
    asked = {"id": alerts.id[by_country].iloc[0], "label": "1"}
    if model is SCORECARD:
        found = fedweave.explain(tmp_path / "run", keys, **asked)
        assert (found.basis, found.features[0].text) == ("local", "country = XX")
    else:
        with pytest.raises(fedweave.InputError, match="no party holds this model whole"):
            fedweave.explain(tmp_path / "run", keys, **asked)


def test_what_the_others_receive_does_not_tell_which_rows_are_alerts(tmp_path):
    table = alerts_kit.accounts(300)
    keys = _vertical(table, {"name": "boosted-trees", "depth": 2})
    fedweave.run(keys, tmp_path / "run")

    def seen(folder):
        """By the other roles: the sizes of all that is masked, and all else as it is."""
        found = []

        def observe(to, sender, message):
            if to != "a" and message.kind is not Kind.OVERLAP:
                sizes = {name: np.shape(one) for name, one in message.payload.items() if isinstance(one, np.ndarray)}
                found.append((to, sender, message.tag, sizes if message.kind is Kind.SEALED else repr(message.payload)))

        fedweave.predict(tmp_path / "run", keys, tmp_path / folder, observer=observe)
        return sorted(map(repr, found))

    before = seen("before")
    own = keys["parties"]["a"]["table"]
    keys["parties"]["a"]["table"] = own.assign(country=np.roll(own.country, 1))
    assert seen("after") == before
    assert not any(NAMES in line for line in before)
    assert set(read(tmp_path / "before").id) != set(read(tmp_path / "after").id)
