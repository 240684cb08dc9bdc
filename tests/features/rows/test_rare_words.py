"""A shared text model holds nothing of the words that few of a party's texts have."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fedweave


def trained(folder, word, texts_with_it):
    rng = np.random.default_rng(0)
    parties = {}
    for name in "abc":
        y = np.arange(30) % 2
        texts = [f"{['bad', 'good'][one]} {rng.choice(['film', 'book'])}" for one in y]
        if name == "a":
            texts[: 2 * texts_with_it : 2] = [f"bad film {word}"] * texts_with_it
        split = np.repeat(["train", "test"], [24, 6])
        parties[name] = {"table": pd.DataFrame({"text": texts, "label": y, "split": split})}
    keys = {"task": "classification", "parties": parties, "data": {"text": "text"}, "training": {"rounds": 20}}
    assert fedweave.run(keys, folder).test["federated"]["auc"] == 1
    return load_file(folder / "parties/b/model/weights.safetensors")


@pytest.mark.parametrize(("texts", "hidden"), [(2, True), (3, False)])
def test_the_weights_are_the_same_whichever_rare_word_a_party_used(texts, hidden, tmp_path):
    first = trained(tmp_path / "first", "leukaemia", texts)
    second = trained(tmp_path / "second", "psoriasis", texts)
    assert all(np.array_equal(first[name], second[name]) for name in first) == hidden
