"""Gradient-boosted trees from histograms (Chen and Guestrin, 2016), in numpy and with no notion of parties.

`bins` turns columns into small integers, `gradients` sums rows into histograms, `growth` chooses splits from
histograms alone, and `forest` holds the result. Whoever has the rows need not be who grows the trees.
"""
