"""What each part of FedSSL added, and what its generator makes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fedweave.core.outcome import RunOutcome
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN
from fedweave.features.few_labels.model import NOISE, FedSSL
from fedweave.features.few_labels.roles import FewLabelRoles
from fedweave.features.few_labels.settings import LADDER
from fedweave.report.figures import format_ends, format_gap, format_metric, metric_title
from fedweave.report.panels import FeatureReport, Panel, Panels, Picture, Table, Tone
from fedweave.report.scope import judged, mostly_copies
from fedweave.settings.rows import form_of
from fedweave.store.result import Difference, Result

_TITLE = "What the generator makes"
_CLASSES = 10
_EACH = 6
_COLUMNS = 6
_KEPT = (1.0, 0.8, 0.6, 0.4, 0.2, 0.0)


def _grid(lines: Sequence[Tensor]) -> np.ndarray:
    """Each picture three times as large, with a white line around it."""
    cells = torch.nn.functional.pad(torch.stack(list(lines)), (1, 1, 1, 1), value=1.0)
    pixels = cells.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1).expand(-1, -1, 3)
    return pixels.mul(255).round().byte().cpu().numpy().repeat(3, axis=0).repeat(3, axis=1)


def _table(schema: Schema, rows: dict[str, Tensor]) -> Table:
    """The first few columns of numbers, in their own units."""
    columns = list(schema.features.numbers.items())[:_COLUMNS]
    cells = [
        [
            title,
            *(
                f"{value * one.deviation + one.mean:.4g}"
                for value, (_, one) in zip(row.tolist(), columns, strict=False)
            ),
        ]
        for title, row in rows.items()
    ]
    return Table(["Row", *(name for name, _ in columns)], cells)


@torch.no_grad()
def exhibits(run: RunOutcome) -> Panels:
    config = run.ending.config
    stored = run.ending.model
    form = form_of(run.job)
    with torch.random.fork_rng(devices=[]):
        model = config.network(stored.schema.features.width, 0, stored.weights)
    assert isinstance(model, FedSSL) and stored.schema.labels.classes
    generator = model.generator
    if not generator:
        return
    if form == "text" or (form == "table" and not stored.schema.features.numbers):
        yield Panel(_TITLE, ["It makes vectors of hashed words or categories, which cannot be shown as text."])
        return
    names = stored.schema.labels.classes[0][:_CLASSES]
    data = next(data for data in run.parties.values() if data.rows(TRAIN).any())
    (real,) = FewLabelRoles().examples(config, data).inputs(np.resize(np.flatnonzero(data.rows(TRAIN)), len(names)))
    noise = torch.randn(_EACH, len(names), NOISE, generator=torch.Generator().manual_seed(0)).to(real)
    classes = torch.arange(len(names), device=real.device)
    made = [generator.generate(one, classes) for one in noise]
    blends = [generator.blend(real, noise[0], classes, real.new_full([len(names)], kept)) for kept in _KEPT]
    private: list[tuple[Tone, str]] = [
        ("caution", f"The blends start from labelled rows of {data.name}, so this page is as private as those.")
    ]
    if form == "images":
        pictures = [
            Picture(f"Generated, with a column for each class: {', '.join(names)}", _grid(made)),
            Picture(
                "Real pictures at the top, then each reconstructed and blended into its column's class",
                _grid([real, *blends]),
            ),
        ]
        yield Panel(_TITLE, callouts=private, pictures=pictures)
        return
    rows = {f"Generated: {name}": row for name, row in zip(names, made[0], strict=True)} | {"A real row": real[0]}
    rows |= {f"{kept:.0%} of it, blended with {names[0]}": one[0] for kept, one in zip(_KEPT, blends, strict=True)}
    yield Panel(_TITLE, callouts=private, tables=[_table(stored.schema, rows)])


def _gains(result: Result) -> list[Difference | None]:
    """Of each model over the one before it, from the second on."""
    return [one and Difference(**one) for one in result.details.get("few_labels", {}).get("gains", ())]


def _generator_share(result: Result) -> Iterator[tuple[Tone, str]]:
    gains = _gains(result)
    gain = gains[-1] if gains else None
    if not gain or LADDER[-1] not in judged(result).variants:
        return
    by = f"{format_gap(result.metric, gain.value, signed=True)} against pseudo-labelling without it"
    if gain.outcome == "better":
        yield "good", f"The generator helped: {by}."
    else:
        did = "made the model worse" if gain.outcome == "worse" else "added nothing that these test rows can show"
        yield "caution", f"The generator {did}: {by}. model.blend = 0 leaves it out, and trains faster."


def _panels(result: Result) -> Panels:
    gains = _gains(result)
    if mostly_copies(result) or not gains:
        return
    result = judged(result)
    metric = result.metric
    models = {**result.variants, "FedSSL": result.test["federated"]}

    def added(gain: Difference | None) -> str:
        if not gain:
            return ""
        return f"{format_gap(metric, gain.value, signed=True)} ({format_ends(metric, gain.low, gain.high)})"

    rows = [
        [name, format_metric(metric, test[metric]), added(gain)]
        for (name, test), gain in zip(models.items(), [None, *gains], strict=True)
    ]
    notes = ["The 95% intervals are over test rows. Another seed, or other labelled rows, can move a figure further."]
    if result.settings["privacy"]["epsilon"]:
        notes.append("The labelled-only models were trained without noise.")
    yield Panel(
        "What each part added",
        ["Each model has one more part of FedSSL than the one above it. All are the same classifier."],
        list(_generator_share(result)),
        [Table(["Model", metric_title(metric), "Gain over the one above"], rows)],
        notes=notes,
    )


def describe(result: Result) -> FeatureReport:
    privacy = result.settings["privacy"]
    return FeatureReport(
        [*_panels(result)],
        shows_variants="few_labels" in result.details,
        remarks=[text for _, text in _generator_share(result)],
        protects_only="labelled rows" if privacy.get("epsilon") and not privacy.get("protect_unlabelled") else "",
    )
