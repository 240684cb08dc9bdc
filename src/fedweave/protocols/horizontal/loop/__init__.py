"""The parts of the training loop. `horizontal.training` puts them together."""
