"""Horizontal learning: the parties hold different rows with the same columns, and train one model."""
