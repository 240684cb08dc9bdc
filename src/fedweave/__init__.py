"""Federated learning on graphs."""
