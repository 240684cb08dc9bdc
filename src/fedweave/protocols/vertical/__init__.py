"""Vertical learning: the parties hold different columns and edges of the same entities."""
