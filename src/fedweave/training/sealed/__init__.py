"""Models that are trained and applied on shares, whatever their rows stand for. Every role runs the same code."""
