"""The reasons for one prediction: how its score changes when a feature or an edge is taken away."""
