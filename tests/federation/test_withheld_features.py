"""A site withholds a sparse feature as it does a column."""

import kit
import pandas as pd
from federation.memory import deploy

from fedweave.runs.federation.recording import read_recording


def test_a_withheld_feature_is_never_named(federation):
    parties = kit.toy().parties()
    for party in parties.values():
        ids = party["nodes"].id
        party["features"] = pd.concat(
            (pd.DataFrame({"node": ids, "feature": name}) for name in ("diagnosis", "postcode")), ignore_index=True
        )
        party["nodes"] = party["nodes"].assign(**{"diagnosis.1": "flu"})  # As a second column of that name is read.
    job = deploy(federation, kit.job(parties, training={"rounds": 2}))
    for name in parties:
        federation.allow(name, withheld=["DIAGNOSIS"])
    federation.train(job)
    sent = b"".join(frame for _, _, frame in read_recording(federation.started[-1].recording))
    assert b"postcode" in sent
    assert b"diagnosis" not in sent
