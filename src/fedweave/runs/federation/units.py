"""The systemd units that keep a site or the coordinator running."""

import getpass
import os
import sys
from collections.abc import Sequence

from fedweave.errors import InputError

_VARIABLES = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "FEDWEAVE_SECRET_FILE")
PRIVATE_VARIABLES = "/etc/fedweave.env"
"""For a proxy's password, since every user can read a unit."""

_UNIT = """\
[Unit]
Description=fedweave {title}
Wants=network-online.target
After=network-online.target

[Service]
User={user}
{environment}EnvironmentFile=-{private}
ExecStart={command}
Restart=always
RestartSec=5
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target"""


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError(f"{word!r}: a systemd unit cannot hold a control character; rename it")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def secret_variables() -> list[str]:
    """Those that are set here and that a unit leaves out, since they hold a password."""
    return [name for name in _VARIABLES[:2] if "@" in os.environ.get(name, "")]


def unit(title: str, arguments: Sequence[str]) -> str:
    """It runs `fedweave federation` with these arguments, as this user and with this proxy."""
    variables = [name for name in _VARIABLES if os.environ.get(name) and name not in secret_variables()]
    environment = "".join(f"Environment={_quoted(f'{name}={os.environ[name]}')}\n" for name in variables)
    words = [_quoted(word).replace("$", "$$") for word in arguments]
    command = " ".join([_quoted(sys.executable), "-P -m fedweave federation", *words])
    return _UNIT.format(
        title=title, user=getpass.getuser(), environment=environment, private=PRIVATE_VARIABLES, command=command
    )
