"""Who sends what to whom. A role reaches the others through its link alone."""
