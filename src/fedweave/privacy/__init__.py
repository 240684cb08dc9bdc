"""Noise, clipping and accounting, which know nothing of roles or files."""
