"""The round loop, and the algorithms and strategies that features share."""
