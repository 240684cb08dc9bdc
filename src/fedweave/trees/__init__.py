"""Gradient-boosted trees from histograms (Chen and Guestrin, 2016), in numpy and with no notion of parties.

`bins` turns columns into small integers, and `growth` sums rows into histograms and chooses splits from those alone.
Whoever has the rows need not be who grows the trees.
"""
