"""The rules of a job whose rows are judged at moments."""

from collections.abc import Iterator

from fedweave.settings.base import Settings
from fedweave.settings.messages import refusals

AS_OF = "data.as_of"


def has_moments(job: Settings) -> bool:
    return any(party.as_of for party in job.all_parties())


def conflicts(job: Settings) -> Iterator[str]:
    parties = job.all_parties()
    if not has_moments(job):
        if any(party.window for party in parties):
            yield f"data.window counts back from each row's moment; name the column of those as {AS_OF}"
        if any(party.score_at for party in parties):
            yield f"data.score_at needs a model that has learnt from moments; name the column of those as {AS_OF}"
        if any((party.val_from or party.test_from) and not party.time for party in parties):
            read = job.spec.keys() - ({"data.time"} if job.spec.aligns_rows else set())
            named = " or ".join(key for key in ("data.time", AS_OF) if key in read)
            yield from [f"data.val_from and data.test_from are moments in a column; name that as {named}"] * bool(named)
        if job.spec.aligns_rows and any(party.time for party in parties):
            yield f"data.time: a vertical job holds its edges' times against the rows' moments; name those as {AS_OF}"
        return
    if not all(party.as_of for party in parties):
        yield f"{AS_OF}: every party must have it, or none; set it once, under [data]"
    if any(party.window for party in parties) and not any(party.has_edges for party in parties):
        yield "data.window: says how far back edges count, and no party has any; remove the key"
    if job.spec.shares_model and len({party.window for party in parties}) > 1:
        yield "data.window: the parties' inputs would mean different things; set it once, under [data]"
    for name, party in zip(job.parties, parties, strict=True):
        if party.as_of in (*party.id, *party.label, party.split):
            yield f"parties.{name}: as_of must name a column of its own; a row is known by its id and that moment"
    unit = job.privacy.unit
    obstacles = {
        f'privacy.unit = "{unit}" hides one {unit}, and an id comes back at every moment': unit not in (None, "party"),
        'privacy.alignment = "matcher" knows no moments': job.privacy.alignment == "matcher",
        "the moments split the rows, and so do the files under splits": any(one.splits is not None for one in parties),
    }
    yield from refusals(AS_OF, obstacles)


def in_training(job: Settings) -> Iterator[str]:
    if any(party.score_at for party in job.all_parties()):
        yield "data.score_at: is for `fedweave predict` alone; remove the key, and give it to that command with --set"
