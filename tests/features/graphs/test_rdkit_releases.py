"""Another release of RDKit is refused just where it computes a feature in use differently."""

import json

import graph_kit
import kit
import pytest
import rdkit
from rdkit.Chem import rdMolDescriptors

import fedweave
from fedweave import InputError
from fedweave.data import chemistry, rdkit_release
from fedweave.data.layout import merge, summarise
from fedweave.errors import Problems
from fedweave.job.registry import feature_of

INSTALLED = rdkit.__version__


def job(**model):
    parties = graph_kit.molecule_parties(table=graph_kit.molecules()[:45])
    return kit.job(parties, "graph-classification", training={"rounds": 1}, model=model)


def forget():
    chemistry.featurised.cache_clear()
    rdkit_release.digests.cache_clear()


@pytest.fixture
def upgrade(monkeypatch):
    def install(*, changes):
        monkeypatch.setattr(rdkit, "__version__", "2099.03.1")
        if changes:
            monkeypatch.setattr(rdMolDescriptors, "CalcNumHBA", rdMolDescriptors.CalcNumLipinskiHBA)
        forget()

    yield install
    forget()


@pytest.mark.parametrize(("changes", "descriptors"), [(False, True), (True, False)])
def test_an_upgrade_that_changes_no_feature_in_use_predicts_the_same(upgrade, tmp_path, changes, descriptors):
    fedweave.run(job(descriptors=descriptors), tmp_path / "run")
    upgrade(changes=changes)
    fedweave.predict(tmp_path / "run", job(), tmp_path / "again")
    assert kit.scores(tmp_path / "again") == pytest.approx(kit.scores(tmp_path / "run"), abs=1e-6)


def test_a_model_names_its_release_and_refuses_a_changed_feature(upgrade, tmp_path):
    fedweave.run(job(), tmp_path / "run")
    card = json.loads((tmp_path / "run/parties/a/model/model.json").read_bytes())
    assert card["preprocessing"]["facts"]["RDKit release"] == [INSTALLED]
    upgrade(changes=True)
    message = f"RDKit {INSTALLED}, and 2099.03.1 computes CalcNumHBA differently"
    with pytest.raises(InputError, match=message):
        fedweave.predict(tmp_path / "run", job(), tmp_path / "again")
    with pytest.raises(InputError, match=message):
        fedweave.run(job(), start_from=tmp_path / "run")


@pytest.mark.parametrize("changes", [False, True])
def test_parties_must_compute_the_same_features(upgrade, changes):
    def summary(name):
        feature = feature_of(fedweave.load_job(job()))
        return summarise(feature.read(feature.open(name, Problems()), Problems(), None, labelled=True), 1)

    summaries = {"a": summary("a")}
    upgrade(changes=changes)
    summaries["b"] = summary("b")
    if changes:
        with pytest.raises(InputError, match=rf"^RDKit {INSTALLED} at a and 2099\.03\.1 at b compute CalcNumHBA d.*$"):
            merge(summaries, ["label"], None)
    else:
        assert merge(summaries, ["label"], None).facts["RDKit release"] == [INSTALLED, "2099.03.1"]
