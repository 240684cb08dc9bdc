"""The small jobs that the other modules here run in memory, on FLARE with a server and three sites as processes."""

import pandas as pd
import pytest
from federation.kinds import small_jobs
from federation.memory import deploy

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.runs.federation import submit
from fedweave.runs.federation.loopback import Loopback

pytest.importorskip("nvflare", reason="needs the flare extra")
pytestmark = [pytest.mark.xdist_group("flare"), pytest.mark.slow]


@pytest.fixture(scope="module")
def flare(tmp_path_factory):
    federation = Loopback(tmp_path_factory.mktemp("flare"), list("abc"))
    for party in "abc":
        federation.allow(party, disclose=[kind.value for kind in Kind])
    with federation.running():
        yield federation


@pytest.mark.parametrize("name", small_jobs())
def test_flare_gives_the_predictions_of_the_local_engine(flare, name, tmp_path):
    build, has_noise = small_jobs()[name]
    if fedweave.load_job(keys := build()).own_code:
        pytest.skip("the sites' processes cannot import the tests' own code")
    submit.submit(deploy(flare, keys, f"{name}-"), flare.submitter, name, compare=False)
    fedweave.run(keys, tmp_path)
    paths = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("parties/*/*.csv"))
    assert paths
    for path in paths:
        here, there = (pd.read_csv(top / path) for top in (tmp_path, flare.sites[path.parent.name] / "runs" / name))
        if has_noise:
            assert here.shape == there.shape
        else:
            pd.testing.assert_frame_equal(here, there, atol=1e-6)
