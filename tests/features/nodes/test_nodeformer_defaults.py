"""NodeFormer's defaults follow the data, and a run that 0.2.0 began keeps those that it began with."""

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.job import job as jobs


def job(words, **tables):
    toy = kit.toy(90)
    parties = kit.Toy(toy.nodes[["id", "label", "split"]], toy.edges, toy.owner).parties()
    for party in parties.values():
        listed = {"node": np.repeat(party["nodes"].id, 10), "feature": np.arange(300) % words}
        party["features"] = pd.DataFrame(listed)
    return kit.job(parties, model={"name": "nodeformer"}, training={"rounds": 4, "checkpoint_every": 1}, **tables)


def chosen(result):
    return [result.settings["model"][key] for key in ("orders", "edge_loss", "input_dropout")]


@pytest.mark.parametrize(
    ("words", "privacy", "expected"),
    [
        (50, {}, [2, 0.1, 0.75]),
        (50, {"cross_edges": "exact", "attention": "global"}, [1, 0.1, 0.75]),
        (11, {}, [1, 0.01, 0.3]),
    ],
)
def test_with_few_labels_for_each_word_it_leans_on_the_graph(words, privacy, expected):
    assert chosen(fedweave.run(job(words, privacy=privacy))) == expected


def test_a_stopped_run_of_the_first_edition_keeps_its_defaults(tmp_path, monkeypatch):
    def stop(stage, done, total):
        if total == 4 and done == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(jobs.Job, "edition", 1)
        fedweave.run(job(50), tmp_path / "whole")
        with pytest.raises(KeyboardInterrupt):
            fedweave.run(job(50), tmp_path / "run", progress=stop)
    assert chosen(fedweave.run(job(50), tmp_path / "run", resume=True)) == [1, 0.01, 0.3]
    np.testing.assert_allclose(kit.scores(tmp_path / "run"), kit.scores(tmp_path / "whole"), atol=1e-6)
