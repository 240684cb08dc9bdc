"""What a report says of horizontal boosted trees, whatever their rows stand for."""

from collections.abc import Mapping

EXACT_SUMS = (
    "Boosted trees sum exact histograms. A bin that holds one row shows the coordinator the label with which that "
    "row trained, though not whose it is."
)
GAIN_COLUMNS = ["Column", "Share of the fall in training loss"]
_SHOWN = 15


def leading_columns(gains: Mapping[str, float]) -> list[list[str]]:
    """The rows of a table with the `GAIN_COLUMNS`."""
    ranked = sorted(((name, gain) for name, gain in gains.items() if gain), key=lambda item: -item[1])
    total = sum(gains.values())
    return [[name, f"{gain / total:.1%}"] for name, gain in ranked[:_SHOWN]]
