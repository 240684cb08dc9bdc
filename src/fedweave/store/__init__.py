"""The run folder: results, predictions and models."""
