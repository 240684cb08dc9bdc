"""What the tests of attacks share."""

import pandas as pd


def found(result, attack, source=""):
    attacks = result.details["audit"]["attacks"]
    chosen = [one for one in attacks if one["attack"] == attack and source in one["source"]]
    assert chosen, result.details["audit"]
    return pd.DataFrame(chosen)
