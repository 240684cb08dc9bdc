"""Node classification and regression on shares, along the edges between parties too."""
