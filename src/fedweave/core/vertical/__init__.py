"""What the features share whose parties hold different columns of the same entities."""
