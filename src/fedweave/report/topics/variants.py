"""Other models that a run came by, beside the one that it kept."""

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.headline import judged
from fedweave.report.panels import Panel, Panels, Table
from fedweave.store.result import Result


def panels(result: Result) -> Panels:
    result = judged(result)
    if result.variants and "few_labels" not in result.details:
        kept = result.test["federated"]
        models = {"The model that was kept": kept, **result.variants}
        rows = [[name, *(format_metric(metric, test.get(metric)) for metric in kept)] for name, test in models.items()]
        table = Table(["Model", *map(metric_title, kept)], rows)
        yield Panel(
            "Other models of this run", ["All are measured on the same test rows, as the headline is."], tables=[table]
        )
