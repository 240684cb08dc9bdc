"""A holder's labels from the first gradient of a linear model, which is Xᵀy (Tan et al., 2022).

The best linear guess is the projection of y on the attacker's own columns. With as many columns as rows it is y itself.
"""

from collections.abc import Iterator

from fedweave.audit.overlaps import guessed_labels, own_part, providers_and_labels
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.features.vertical_linear.whitening import Fenced
from fedweave.store.audit import Finding

TITLE = "Labels from a party's own gradient"
SETTING = "vertical"
MODELS = ("linear",)


def attack(scene: Scene) -> Iterator[Finding]:
    if scene.job.model.scorecard:
        raise NotApplicableError("a scorecard's weights of evidence tell the same and more")
    for party, holder, y in providers_and_labels(scene):
        holding, arrays = own_part(scene, party, holder)
        x = Fenced.from_arrays(arrays).matrix(holding.numbers, holding.categories)
        yield from guessed_labels(scene, party, holder, "its own gradient", x @ arrays["first step"], y)
