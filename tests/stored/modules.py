"""A user's own module, which stored jobs name. It never changes."""

from torch import nn


def normalised(in_channels, out_channels):
    return nn.Sequential(nn.BatchNorm1d(in_channels), nn.Linear(in_channels, out_channels))
