"""Forecasting across sites."""

import pandas as pd
import pytest
import sensors
from federation.memory import deploy

import fedweave
from fedweave.errors import FedweaveError

JOBS = {
    "forecast-by-sums": lambda: sensors.job(*sensors.road(9), [3, 3, 3]),
    "forecast-by-server": lambda: sensors.job(*sensors.road(5), [2, 2, 1], model={"name": "gru"}),
    "forecast-by-neighbours": lambda: sensors.job(*sensors.road(5), [2, 2, 1], topology="peers"),
}
BEYOND = {
    "forecast-by-sums": [],
    "forecast-by-server": ["raw", "embeddings"],
    "forecast-by-neighbours": ["raw", "update"],
}


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_and_forecast_as_one_machine_does(federation, name, tmp_path):
    keys = JOBS[name]()
    for party in "abc":
        federation.allow(party, disclose=["overlap", *BEYOND[name]])
    local, job = fedweave.run(keys, tmp_path / "local"), deploy(federation, keys)
    if result := federation.train(job, compare=True).result:
        assert result.test["federated"] == pytest.approx(local.test["federated"])
        assert result.variants == {title: pytest.approx(test) for title, test in local.variants.items()}
    federation.predict(job)
    for folder in ("runs/run", "predictions/scores"):
        at_sites = sensors.forecasts(*(site / folder for site in federation.sites.values()))
        pd.testing.assert_frame_equal(at_sites, sensors.forecasts(tmp_path / "local"))


def test_a_site_that_allows_only_embeddings_refuses_to_send_states(federation):
    for party in "abc":
        federation.allow(party, disclose=["overlap", "embeddings"])
    with pytest.raises(FedweaveError, match="does not disclose 'raw'"):
        federation.train(deploy(federation, JOBS["forecast-by-server"]()))
