"""Edge classification and link prediction."""
