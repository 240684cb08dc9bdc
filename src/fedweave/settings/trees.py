"""Horizontal jobs whose model is boosted trees, whatever the rows stand for."""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedweave.settings import keys, sealed
from fedweave.settings.horizontal import Horizontal
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.sealed import GROWTH, ON_SHARES
from fedweave.settings.section import Effect

TREES = 'model.name = "boosted-trees"'
EXACT_SUMS = (
    "Without shares, boosted trees sum exact histograms. A bin that holds one row shows the coordinator the label with "
    "which that row trained, though not whose it is."
)


class SummedTrees(Horizontal):
    """Goes before the class for a form of data, whose keys it keeps but for those of a network."""

    title = TREES
    models: ClassVar[tuple[str, ...]] = ("boosted-trees",)
    preferred = True
    can_seal = True
    checked_for_privacy = dotted(model="depth leaf_rows monotone", privacy="sealed computing")
    patience: ClassVar[int] = 20

    def keys(self) -> Keys:
        of_networks = keys.ROUNDS | keys.NETWORK | keys.DROPOUT | dotted(model="knn")
        own = GROWTH | dotted(privacy="delta") | sealed.sealing_keys(self.job)
        return (super().keys() - of_networks) | keys.SUMS | keys.EPSILON | own

    def units(self) -> tuple[str, ...]:
        """No other unit covers the exact histograms that the trees sum."""
        return () if self.job.is_regression else ("label",)

    def defaults(self) -> dict[str, Any]:
        job = self.job
        is_sealed = job.privacy.sealed
        if is_sealed is None:
            is_sealed = job.topology != "peers" and job.privacy.secure_aggregation
        patience = self.patience // 2 if is_sealed and len(job.parties) > 1 else self.patience
        return {
            "privacy.sealed": is_sealed,
            "privacy.unit": self.unit,
            "training.rounds": 500,
            "training.patience": patience,
        }

    def conflicts(self) -> Iterator[str]:
        if self.job.on_shares:
            yield from sealed.conflicts(self.job, ON_SHARES)
            if not self.job.privacy.secure_aggregation:
                yield f"{ON_SHARES} opens no party's own sums, and privacy.secure_aggregation = false does; remove one"
        yield from super().conflicts()

    def lone_rows(self) -> list[str]:
        return [] if self.job.on_shares else ["exact histograms, in which a bin with one row shows that row's label"]

    def trust(self) -> list[str]:
        if self.job.on_shares:
            return [sealed.collusion(sealed.computing(self.job))]
        return [EXACT_SUMS] if len(self.job.parties) > 1 else []

    def baseline(self) -> dict[str, Any]:
        return super().baseline() | {"privacy.computing": None}

    def passed_over(self) -> str | None:
        """A bin with one row shows that row's label, so no party may get the histograms, and nobody a party's own."""
        job = self.job
        privacy = job.privacy
        reasons = {
            "the job asks for differential privacy, and boosted trees sum exact histograms": (
                privacy.unit or privacy.epsilon
            ),
            "without secure aggregation, boosted trees would show the coordinator single labels of each party": (
                not privacy.secure_aggregation
            ),
            "among peers, boosted trees would show every party the summed histograms": job.topology == "peers",
            f'privacy.cross_edges = "{privacy.cross_edges}" needs a network': privacy.cross_edges != "drop",
            "privacy.min_parties lets parties drop out, and boosted trees need them all": (
                privacy.min_parties not in (None, len(job.parties))
            ),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def own_code_obstacle(self, key: str) -> str | None:
        return "boosted trees, which grow by their own rule"

    def effects(self) -> Iterator[Effect]:
        yield from super().effects()
        yield Effect(TREES, needs_everyone=True)
