"""Runs the roles on their owners' machines, with NVIDIA FLARE carrying the mailbox.

`authority`, `revoking` and `kit` make, revoke and read kits, `process` starts a server or a site from one,
`session` submits and follows jobs, and `roles` holds the classes that play a job. Only `roles` and the
modules that run inside FLARE's own processes need FLARE in order to be imported.
"""
