"""A run's result for readers: the HTML page, and the words and figures that the terminal shares with it."""
