"""Differential privacy in horizontal jobs. `docs/privacy.md` states each guarantee."""
