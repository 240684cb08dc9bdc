"""For `init`: a label with bounds is a quantity, and the column of its signs is no input."""

from fedweave.data import bounds
from fedweave.data.molecules import open_sdf, sdf_files
from fedweave.data.surveys.base import Survey
from fedweave.data.tables import Table, open_table
from fedweave.settings.section import as_list
from fedweave.settings.tables import Party

_LABELLED = ("labels", "table", "table.train", "graphs", "nodes")


def _label_table(survey: Survey, given: Party) -> Table | None:
    paths = next((survey.files[key] for key in _LABELLED if key in survey.files), None)
    if not paths:
        return None
    return open_sdf(paths[:1], given) if sdf_files(paths) else open_table(paths[0], str(paths[0]), given)


def mind_bounds(survey: Survey, given: Party, regression: str, table: Table | None = None) -> None:
    """`regression` is the task for a quantity. Without `table`, that with the labels is opened again."""
    labels = as_list(survey.keys.get("label") or [])
    table = table or (_label_table(survey, given) if labels else None)
    if table is None or not labels or not all(name in table.columns for name in labels):
        return
    if any(bounds.are_measurements(table, name) for name in labels):
        survey.numeric_label = True
        survey.task = regression
    relations = [bounds.relation_column(table, name, labels) for name in labels]
    if survey.numeric_label and any(relations) and given.relation is None:
        # Left to be found, the signs beside such a label are checked for their direction.
        if not any(map(bounds.is_negated, labels)):
            survey.keys["relation"] = relations if len(relations) > 1 else relations[0]
        survey.notes.append(f"The signs in {', '.join(filter(None, relations))} mark labels as bounds.")
