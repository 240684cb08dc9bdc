"""What each input adds to a row's score, and how that is put into words."""
