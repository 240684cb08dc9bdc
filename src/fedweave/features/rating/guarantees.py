"""The epsilons of a rating job, each with its unit, its observer, and what it leaves out."""

from collections.abc import Iterator
from typing import Any

from fedweave.features.rating.clear_uploads import Rows
from fedweave.features.rating.uploads import ROUNDING, PrivateDense, Uploads
from fedweave.privacy.accounting import Spend, epsilon_of
from fedweave.settings.base import Settings

_CATALOGUE = "which items are in the catalogue, and how many ratings and items each party has"
_MOMENTS = "the mean, the deviation and a histogram of all ratings"
_VALIDATION = "the summed errors on training and validation ratings"
_SEVERAL = "a person who is a user at several parties counts once at each"
_TEST = "the test metrics, and the device's own ratings and predictions in the run folder"


def laplace_figures(uploads: Rows, rounds: int) -> dict[str, Any]:
    """The paper's epsilon is that of one number in one upload. An upload has many, and every round has an upload."""
    assert uploads.clip is not None
    assert uploads.privacy.laplace is not None
    each = 2 * uploads.clip / uploads.privacy.laplace
    network = uploads.terms.network
    numbers = uploads.size * network.width + network.size
    return {
        "per_coordinate_epsilon": each,
        "coordinates": numbers,
        "upload_epsilon": (each + ROUNDING) * numbers,
        "total_epsilon": (each + ROUNDING) * numbers * rounds,
    }


def guarantees(
    job: Settings, uploads: Uploads, *, rounds: int, exchanges: int, users: int, validated: bool
) -> Iterator[dict[str, Any]]:
    privacy = job.privacy
    common = [_CATALOGUE]
    if not privacy.bounds:
        common.append(_MOMENTS)
    if validated:
        common.append(_VALIDATION)
    common.append(_TEST)
    if isinstance(uploads, PrivateDense):
        shared_by = max(1, users - 1) if job.simulates_devices else uploads.shared_by
        yield {
            "unit": "user",
            "observer": "anyone who sees only the sums" if shared_by > 1 else "everyone",
            "epsilon": epsilon_of([Spend(uploads.multiplier, 1.0, rounds + 1)], privacy.delta),
            "delta": privacy.delta,
            "noise_shared_by": shared_by,
            "not_covered": common if job.simulates_devices else [*common, _SEVERAL],
        }
    if isinstance(uploads, Rows) and privacy.laplace:
        figures = laplace_figures(uploads, rounds)
        yield {
            "unit": "uploaded values",
            "observer": "everyone",
            "epsilon": figures["total_epsilon"],
            "delta": 0.0,
            "release_epsilon": figures["upload_epsilon"],
            "releases": rounds,
            "per_coordinate_epsilon": figures["per_coordinate_epsilon"],
            "not_covered": ["which rows a user uploads, and the count of each item's ratings", *common],
        }
    if exchanges and privacy.neighbour_epsilon:
        each = privacy.neighbour_epsilon + ROUNDING * uploads.terms.network.width
        yield {
            "unit": "user embedding",
            "observer": "the matcher and the neighbours",
            "epsilon": each * exchanges,
            "delta": 0.0,
            "release_epsilon": each,
            "releases": exchanges,
            "not_covered": ["which tokens a user has, which the matcher sees and neighbours partly learn"],
        }
