"""What a feature is, and the roles, baselines and test metrics that it gets unless it brings its own."""
