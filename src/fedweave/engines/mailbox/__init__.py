"""Ordered, reliable frames between roles on different machines, over any carrier of bytes."""

from fedweave.engines.mailbox.mailbox import Carrier, Departure, Mailbox, StoppedError, Tap
from fedweave.engines.mailbox.packets import MailboxSettings

__all__ = ["Carrier", "Departure", "Mailbox", "MailboxSettings", "StoppedError", "Tap"]
