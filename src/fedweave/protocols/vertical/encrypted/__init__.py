"""Vertical linear models, scorecards and boosted trees, trained under Paillier."""
