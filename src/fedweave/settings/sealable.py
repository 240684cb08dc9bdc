"""Jobs that run on shares by default, and under Paillier where a key needs that or there is no dealer."""

from collections.abc import Iterator

from fedweave.settings import sealed
from fedweave.settings.base import Settings
from fedweave.settings.spec import Spec


class Sealable(Spec[Settings]):
    can_seal = True

    def needs_paillier(self) -> str | None:
        """The setting that only the encrypted protocol reads, if the job has one."""
        job = self.job
        settings = {
            "privacy.key_bits": "key_bits" in job.privacy.model_fields_set,
            "privacy.epsilon": job.privacy.epsilon or job.privacy.unit,
            'topology = "peers"': job.topology == "peers",
        }
        return next((setting for setting, is_set in settings.items() if is_set), None)

    @property
    def is_sealed(self) -> bool:
        asked = self.job.privacy.sealed
        return not self.needs_paillier() if asked is None else asked

    @property
    def hides_split(self) -> bool:
        return self.job.on_shares

    def sealing_conflicts(self) -> Iterator[str]:
        obstacle = self.needs_paillier()
        if self.is_sealed and obstacle:
            yield f"{sealed.ON_SHARES} cannot go with {obstacle}, which needs Paillier's encryption; remove one"
        elif self.is_sealed:
            yield from sealed.conflicts(self.job, sealed.ON_SHARES)
