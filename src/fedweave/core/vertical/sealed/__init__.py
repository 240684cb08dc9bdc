"""Vertical models on secret shares. Leaves and weights stay shared, and a score goes to its label holder alone."""
