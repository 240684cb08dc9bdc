"""No site sees all validation rows, so the coordinator says when they lack a class."""

import kit
import pytest
from federation.memory import deploy


@pytest.mark.parametrize("lacking", [True, False])
def test_the_coordinator_warns_of_validation_rows_that_lack_a_class(federation, lacking):
    toy = kit.toy(90, classes=2)
    if lacking:
        toy.nodes.loc[(toy.nodes.split == "val") & (toy.nodes.label == 1), "split"] = "train"
    result = federation.train(deploy(federation, kit.job(toy.parties(), training={"rounds": 3}))).result
    assert any("lack a class" in warning for warning in result.warnings) == lacking
