"""The vertical linear model on shares."""

from fedweave.core.vertical.sealed.feature import SealedVerticalLinear

__all__ = ["SealedVerticalLinear"]
