"""Vertical linear models and scorecards, trained under Paillier."""
