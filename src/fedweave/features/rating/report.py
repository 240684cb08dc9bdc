"""How recommendations are measured, and what an upload shows."""

from typing import Any

from fedweave.report.figures import counted
from fedweave.report.findings import simpler_models
from fedweave.report.panels import FeatureReport, Panel, Panels, Table, Tone
from fedweave.report.scope import details_by_party, simulated
from fedweave.store.result import Result

_RANKING = (
    "Recall and NDCG look at the ten items recommended to each user, among those that the user has not rated and that "
    "their party names outside its test rows. A test item is liked if the user rated it no lower than their own mean."
)
_NAMED_APART = (
    "The FedGNN paper states an epsilon for one number of one upload. An upload has many numbers and each round has an "
    "upload, so the true total is far larger, and it is the one that bounds what the coordinator can learn."
)


def _epsilons(found: dict[str, Any]) -> Table:
    rows = [
        ["The paper's epsilon, per coordinate", "1", f"{found['per_coordinate_epsilon']:g}"],
        ["True epsilon of one upload", f"{found['coordinates']:,}", f"{found['upload_epsilon']:,.0f}"],
        [
            f"True total, over {counted(found['rounds'], 'round')}",
            f"{found['coordinates'] * found['rounds']:,}",
            f"{found['total_epsilon']:,.0f}",
        ],
    ]
    return Table(["Figure", "Numbers covered", "Epsilon"], rows, "The Laplace noise")


def _mode(privacy: dict[str, Any], each: list[dict[str, Any]]) -> tuple[Tone, str]:
    if privacy["secure_aggregation"]:
        text = "Every upload is the whole item table under masks, and names no item."
        least = privacy["min_count"]
        if privacy["epsilon"]:
            return "good", text
        if least > 1:
            rare = f"The rows of items with fewer than {least:,} ratings stay zero, since so few hide nobody."
            return "good", f"{text} {rare}"
        return "caution", f"{text} The summed rows of items with one rating do show which share a user."
    if not privacy["pseudo_items"]:
        return "bad", "Uploads are in the clear and have no pseudo items, so they show which items were rated."
    real = sum(one["real_rows"] for one in each)
    rows = sum(one["rows"] for one in each)
    return "caution", (
        "Uploads are in the clear, among pseudo items that stay the same in every round"
        + (f": {real / rows:.1%} of the rows are real" if rows else "")
        + ". No epsilon covers which rows they are, and averaging a user's uploads can tell real rows from pseudo ones."
    )


def _panels(result: Result) -> Panels:
    each = list(details_by_party(result, "uploads").values())
    paragraphs = [_RANKING]
    privacy = result.settings["privacy"]
    if each:
        users = counted(sum(one["users"] for one in each), "user")
        paragraphs.insert(0, f"{users} trained a table of {counted(each[0]['items'], 'item')}.")
    if simulated(result):
        paragraphs.append("A device that is alone predicts its user's own mean, and has nothing to recommend.")
    yield Panel("Recommendations", paragraphs)

    paragraphs = ["A user's own embedding and bias are solved on the device. Their gradients never leave it."]
    tables = []
    neighbours = result.settings["model"]["neighbours"]
    if neighbours:
        paragraphs.append(
            f"A matcher gave each user the noised embeddings of up to {counted(neighbours, 'neighbour')}, unnamed. It "
            "saw which nameless users share which keyed item tokens, and could name popular tokens by their counts."
        )
    if each and "total_epsilon" in each[0]:
        paragraphs.append(_NAMED_APART)
        tables = [_epsilons(each[0])]
    yield Panel("What an upload shows", paragraphs, [_mode(privacy, each)], tables, private=True)


def describe(result: Result) -> FeatureReport:
    return FeatureReport([*_panels(result)], follows="privacy", caveats=[*simpler_models(result)])
