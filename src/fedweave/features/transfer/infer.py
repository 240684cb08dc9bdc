"""Tells a transfer job from a vertical one."""

from fedweave.data.surveys.base import Overlap, Surveyor
from fedweave.features.transfer.settings import TransferSpec


class FewSharedRows(Surveyor):
    def other_setting(self, overlap: Overlap) -> tuple[str, str] | None:
        tasks = [survey.task for survey in overlap.surveys.values()]
        if len(tasks) != 2 or set(tasks) != {"classification", None} or 3 * overlap.shared >= min(overlap.rows):
            return None
        return TransferSpec.setting, (
            f"The parties hold different columns and share only {overlap.shared:,} ids, so the job is a transfer: the "
            "one without labels gets predictions. For the other to get them, add --set setting=vertical."
        )


SURVEYORS = (FewSharedRows(),)
