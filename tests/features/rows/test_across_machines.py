"""Tables, texts, pictures and different architectures give the same model across sites as on one machine."""

import pandas as pd
import pytest
from features.rows.test_pictures import LABELS, PIXELS, encoded
from features.rows.test_rows import job, reviews, table
from federation.memory import deploy, predictions

import fedweave

TRAINING = {"rounds": 2}


def pictures():
    images = pd.DataFrame({"label": LABELS, "image": list(map(encoded, PIXELS))})
    parties = {
        name: {"images": images.sample(20, random_state=seed, ignore_index=True)} for seed, name in enumerate("abc")
    }
    return {"task": "classification", "parties": parties, "training": TRAINING}


def tables(**keys):
    return job(*(table(40, seed) for seed in range(3)), training=TRAINING, **keys)


JOBS = {
    "table regression": lambda: tables(task="regression", data={"label": "x"}, model={"name": "mlp"}),
    "text": lambda: job(*map(reviews, (30, 40, 50)), data={"text": "review"}, model={"buckets": 99}, training=TRAINING),
    "pictures": pictures,
    "architectures": lambda: tables(model={"architectures": {"a": {"name": "linear"}, "b": {"hidden": 4}, "c": {}}}),
}


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_the_same_model_and_predict_with_it(federation, name):
    keys = JOBS[name]()
    deployed = deploy(federation, keys)
    for party in "abc" if name == "architectures" else ():
        federation.allow(party, disclose=["update"])
    assert federation.train(deployed).result.model_version == fedweave.run(keys).model_version
    federation.predict(deployed)
    trained, predicted = (predictions(federation, folder, "b") for folder in ("runs/run", "predictions/scores"))
    assert predicted.prediction.equals(trained.prediction)
