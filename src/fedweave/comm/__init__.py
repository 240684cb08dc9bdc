"""The link, the wire format, the disclosure gate and the collectives."""
