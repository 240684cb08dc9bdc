"""Jobs on rows that do not depend on each other: tables, pictures and texts."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from fedweave.settings import moments
from fedweave.settings.base import Settings
from fedweave.settings.horizontal import Horizontal
from fedweave.settings.keys import AS_OF, Keys, dotted
from fedweave.settings.spec import Files

Form = Literal["table", "text", "images"]


def _form(job: Settings, name: str) -> Form:
    party = job.parties[name]
    text = party.text if "text" in party.model_fields_set else job.data.text
    return "images" if party.images is not None else "text" if text else "table"


def form_of(job: Settings) -> Form:
    """What the rows hold. It is the same at all parties."""
    return _form(job, next(iter(job.parties)))


def share_in_a_round(job: Settings) -> float:
    """Of the parties."""
    return min(1.0, (job.training.parties_per_round or len(job.parties)) / len(job.parties))


class OnRows(Horizontal):
    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    regression = ("regression",)
    default_unit = "record"

    def files(self) -> Files:
        return Files(("table", "images"), ("labels",))

    def keys(self) -> Keys:
        form = form_of(self.job)
        if form == "images":
            return super().keys() | dotted(data="pixel_range", model="image_size")
        if form == "text":
            of_words = dotted(data="text", model="buckets ngrams" if self.job.model.built_in else "buckets")
            return super().keys() | AS_OF | of_words
        return super().keys() | AS_OF

    def conflicts(self) -> Iterator[str]:
        job = self.job
        for name, party in job.parties.items():
            if party.table is not None and party.images is not None:
                yield f"parties.{name}: name either table or images; the pictures' labels go under labels"
        forms = {_form(job, name): name for name in job.parties}
        if len(forms) > 1:
            held = " and ".join(f"{name} has {'a table' if form == 'table' else form}" for form, name in forms.items())
            yield f"parties: {held}; all must hold the same form of data"
        yield from moments.conflicts(job)
        yield from super().conflicts()
