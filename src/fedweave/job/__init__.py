"""Builds a `Job` from the keys of all features, and picks the feature that runs it."""
