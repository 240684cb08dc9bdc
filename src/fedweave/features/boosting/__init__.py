"""Boosted trees, over the rows or over the columns of several parties."""
