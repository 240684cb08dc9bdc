import kit
import numpy as np
import pandas as pd
import pytest
import sealed_kit
from sealed_kit import FIVE_KINDS, outputs

import fedweave


@pytest.mark.needs("nodes")
def test_init_writes_sealed_only_where_edges_cross(tmp_path):
    toy = sealed_kit.rings(300)
    kit.write_job(tmp_path, sealed_kit.job(toy.parties()))

    def written(**overrides):
        out = tmp_path / "guessed.toml"
        fedweave.init([tmp_path / name for name in "abc"], out, overrides=overrides, overwrite=True)
        return fedweave.load_job(out).privacy.cross_edges

    assert written() == "sealed"
    assert written(**{"model.name": "gcn"}) == "drop"
    assert written(**{"privacy.cross_edges": "drop"}) == "drop"
    owner = dict(zip(toy.nodes.id, toy.owner, strict=True))
    toy.edges["dst"] = [f"n{(int(name[1:]) + 3) % 300}" for name in toy.edges.src]
    assert toy.edges.src.map(owner).equals(toy.edges.dst.map(owner))
    kit.write_job(tmp_path, sealed_kit.job(toy.parties()))
    assert written() == "drop"


@pytest.mark.needs("nodes")
def test_a_job_that_names_no_mode_drops_cross_edges():
    keys = {"task": "node-classification", "parties": sealed_kit.rings(300).parties()}
    assert "results" not in fedweave.check(keys).discloses


@pytest.mark.parametrize(("nodes", "model"), [(900, "boosted-trees"), (90, "linear")])
@pytest.mark.slow
def test_check_names_the_model_the_kinds_and_who_must_not_collude(tmp_path, nodes, model):
    keys = {"task": "node-classification", "parties": sealed_kit.rings(nodes).parties()}
    keys["privacy"] = {"cross_edges": "sealed", "computing": ["c", "a"]}
    assert set(fedweave.check(keys).discloses) == FIVE_KINDS
    said = " ".join(kit.command("check", kit.write_job(tmp_path, keys)).stdout.split())
    assert model in said
    assert "a and c hold the shares" in said
    assert "says something of its neighbours" in said


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"topology": "peers"}, "independent coordinator"),
        pytest.param({"model.name": "gcn"}, "use linear, boosted-trees", marks=pytest.mark.needs("nodes")),
        ({"privacy.computing": ["a"]}, "two or more"),
        ({"privacy.computing": ["a", "x"]}, "no party 'x'"),
        ({"privacy.epsilon": 2.0}, "epsilon"),
        ({"privacy.min_parties": 2}, "min_parties"),
        ({"model.depth": 9}, "at most 8"),
        ({"training.learning_rate": 2.0}, "overflow"),
        ({"model.layers": 3}, "use 1 or 2"),
        ({"privacy.min_count": 200}, "fewer than 200 training rows"),
    ],
)
def test_what_cannot_be_kept_is_refused(keys, reason):
    with pytest.raises(fedweave.InputError, match=reason):
        fedweave.run(sealed_kit.job(sealed_kit.rings(300).parties()), overrides=keys)


@pytest.mark.parametrize("model", ["boosted-trees", "linear"])
def test_reasons_come_from_the_partys_own_graph(tmp_path, model):
    toy = sealed_kit.rings(600)
    toy.owner = np.where(np.arange(600) < 450, "a", toy.owner)
    keys = sealed_kit.job(toy.parties(), model, rounds=5, model={"propagation": 1} if model == "linear" else {})
    step = fedweave.run(keys, tmp_path / "run").details["sealed"]["step"]
    fedweave.predict(
        tmp_path / "run", keys | {"parties": {"a": keys["parties"]["a"]}}, tmp_path / "own", allow_local=True
    )
    high = outputs(tmp_path / "own").score_1.nlargest(60).index
    node = toy.nodes.set_index("id").risk[high].idxmin()
    explained = fedweave.explain(tmp_path / "run", keys, id=node, label="1")
    assert explained.basis == "local"
    assert explained.score == pytest.approx(outputs(tmp_path / "own").score_1[node], abs=step / 8 + 0.001)
    assert any("risk" in one.feature and one.of == "neighbours" for one in explained.features[:2])
    lone = toy.nodes.id[:450][toy.nodes.id[:450].map(pd.concat([toy.edges.src, toy.edges.dst]).value_counts()) == 2]
    edges = (fedweave.explain(tmp_path / "run", keys, id=one).edges for one in lone[:10])
    near, leading = next((one, found[0]) for one, found in zip(lone, edges, strict=False) if found)
    assert near in (leading.src, leading.dst)
