"""Vertical trees on shares."""

from fedweave.core.vertical.sealed.feature import SealedVerticalTrees

__all__ = ["SealedVerticalTrees"]
