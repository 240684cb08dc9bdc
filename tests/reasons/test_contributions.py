import json
from dataclasses import replace

import alerts_kit
import numpy as np
import pandas as pd
import pytest
from alerts_kit import read, reasons, table_job
from scipy.special import logit
from typer.testing import CliRunner

import fedweave
from fedweave.cli.commands import app
from fedweave.core.whole_models import NETWORK, NETWORK_HALF, TREES_HALF
from fedweave.store.model import load_model, save_model

TABLE = alerts_kit.accounts(300)
NOISY = TABLE.assign(label=np.where(np.arange(300) % 11, TABLE.label, 1 - TABLE.label))
ROW = TABLE[TABLE.country == "XX"].iloc[0]
AMOUNTS = TABLE.assign(label=5000 + TABLE.amount + 900 * (TABLE.country == "XX"))
SCORECARD = {"setting": "vertical", "model": {"scorecard": True, "bin_rows": 10}}


def _total(found):
    return found.sum.base + sum(one.effect for one in found.features) + found.sum.unlisted


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (NOISY, {"training": {"class_weight": "balanced"}}),
        (AMOUNTS, {"task": "regression"}),
        (NOISY, {"name": "linear", **SCORECARD}),
        pytest.param(NOISY, {"name": "linear"}, marks=pytest.mark.slow),
    ],
)
def test_the_contributions_add_up_to_the_score_in_the_predictions(tmp_path, table, keys):
    keys = table_job(table, 1, **keys)
    fedweave.run(keys, tmp_path)
    predicted = read(tmp_path, file="predictions.csv").set_index("id").loc[ROW.id]
    is_number = keys["task"] == "regression"
    for top in (1, 9):
        found = fedweave.explain(tmp_path, keys, id=ROW.id, label=None if is_number else "1", top=top)
        assert _total(found) == pytest.approx(predicted.prediction if is_number else logit(predicted.score_1), rel=1e-3)
        assert found.sum.total == pytest.approx(_total(found))
    assert found.sum.unlisted == pytest.approx(0)
    assert found.features[0].text == "country = XX" and found.features[0].effect > 0


def test_a_networks_effect_is_what_the_score_loses_without_the_column(tmp_path):
    keys = table_job(NOISY, 1, name="mlp", rounds=5)
    fedweave.run(keys, tmp_path / "run")
    found = fedweave.explain(tmp_path / "run", keys, id=ROW.id, label="1")
    keys["parties"]["a"]["table"] = NOISY.assign(country="unheard of")
    fedweave.predict(tmp_path / "run", keys, tmp_path / "without")
    without = read(tmp_path / "without", file="predictions.csv").set_index("id").score_1[ROW.id]
    effects = {one.text: one.effect for one in found.features}
    assert found.sum is None
    assert effects["country = XX"] == pytest.approx(found.score - without, abs=1e-5)


def test_the_commands_print_the_sum_and_the_metrics(tmp_path):
    NOISY.to_csv(tmp_path / "a.csv", index=False)
    job = tmp_path / "job.toml"
    job.write_text('task = "classification"\n[training]\nrounds = 5\n[parties.a]\ntable = "a.csv"\n')

    def printed(*arguments):
        outcome = CliRunner().invoke(app, list(map(str, arguments)))
        assert outcome.exit_code == 0, outcome.output
        return outcome.output

    printed("run", job, "--out", tmp_path / "run", "--set", "report.alert_budget=0.1")
    text = printed("explain", tmp_path / "run", job, "--id", ROW.id, "--out", tmp_path / "why")
    total = json.loads((tmp_path / "why" / "explained.json").read_text())["sum"]["total"]
    assert "country = XX" in text and f"{total:+.4g}" in text
    text = printed("predict", tmp_path / "run", job, "--out", tmp_path / "scores")
    auc = json.loads((tmp_path / "run" / "result.json").read_text())["test"]["federated"]["auc"]
    assert "(30 alerts)" in text and text.count(f"{auc:.3f}") >= 2


def _molecules():
    """Those with a nitro group are active, and a few others."""
    groups = ["[N+](=O)[O-]", "O", "Cl", "N", "C(=O)O", "F"]
    smiles = [
        f"{ring}{'C' * length}{group}"
        for ring in ("c1ccccc1", "C1CCCCC1", "CO")
        for length in range(1, 9)
        for group in groups
    ]
    table = pd.DataFrame({"id": [f"m{number}" for number in range(len(smiles))], "smiles": smiles})
    return table.assign(label=table.smiles.str.contains(groups[0], regex=False).astype(int))


def test_a_molecules_reasons_are_its_own_fragments_and_descriptors(tmp_path):
    from rdkit import Chem
    from rdkit.Chem import Descriptors

    table = _molecules()
    keys = table_job(table, 1, "graph-classification", rounds=20, report={"alert_budget": 0.15})
    fedweave.run(keys, tmp_path)
    alerts = read(tmp_path).merge(table)
    assert set(alerts.label) == {1}
    fragments = 0
    for smiles, own in zip(alerts.smiles, reasons(alerts).to_numpy(), strict=True):
        for reason in (one for one in own if one.startswith("has fragment ")):
            pattern = Chem.MolFromSmarts(reason.split()[2])
            assert Chem.MolFromSmiles(smiles).HasSubstructMatch(pattern)
            fragments += "+" in reason or "-" in reason
    assert fragments >= len(alerts)
    found = fedweave.explain(tmp_path, keys, id=alerts.id[0], label="1", top=999)
    assert _total(found) == pytest.approx(logit(alerts.score[0]), rel=1e-4)
    values = {one.feature: one.value for one in found.features}
    area = Descriptors.TPSA(Chem.MolFromSmiles(alerts.smiles[0]))
    assert values["polar surface area"] == pytest.approx(area, abs=0.01)
    assert alerts.reason_1[0] == found.features[0].text


@pytest.mark.slow
def test_the_reasons_of_a_mean_with_a_network_say_that_they_are_the_trees(tmp_path):
    table = _molecules()
    keys = {"task": "graph-classification", "parties": {"a": {"table": table}}, "report": {"alert_budget": 0.15}}
    card = fedweave.run(keys | {"training": {"rounds": 40}}, tmp_path).card
    assert card.inputs_of == TREES_HALF and NETWORK_HALF not in [one.title for one in card.inputs]
    assert any(name.startswith(NETWORK) for name in load_model(tmp_path / "parties" / "a" / "model").weights)
    alerts = read(tmp_path)
    assert set(alerts.reasons_explain) == {TREES_HALF} and NETWORK_HALF not in set(reasons(alerts).stack())
    found = fedweave.explain(tmp_path, keys, id=alerts.id[0], label="1", top=999)
    assert TREES_HALF in found.warnings[0]
    assert _total(found) == pytest.approx(logit(alerts.score[0]), rel=1e-3)

    model = load_model(tmp_path / "parties" / "a" / "model")
    trees = {name: one for name, one in model.weights.items() if not name.startswith(NETWORK)}
    save_model(replace(model, weights=trees), tmp_path / "trees")
    whole = fedweave.explain(tmp_path / "trees", keys, id=alerts.id[0], label="1", top=999)
    halves = [one.effect for one in found.features if one.feature != NETWORK_HALF]
    assert halves == pytest.approx([one.effect / 2 for one in whole.features]) and halves


def test_a_date_and_a_far_out_number_are_shown_as_written(tmp_path):
    opened = pd.Series(np.where(TABLE.country == "XX", "2024-11-04", "2023-02-01"))
    table = TABLE.assign(opened=opened, amount=TABLE.amount.mask(TABLE.id == ROW.id, 1e14)).drop(columns="country")
    keys = table_job(table, 1, report={"alert_budget": 0.1})
    keys["model"]["leaf_rows"] = 3
    fedweave.run(keys, tmp_path)
    written = {"opened = 2024-11-04", "amount = 100000000000000"}
    assert written <= set(reasons(read(tmp_path).set_index("id")).loc[ROW.id])
    assert written <= {one.text for one in fedweave.explain(tmp_path, keys, id=ROW.id).features}
