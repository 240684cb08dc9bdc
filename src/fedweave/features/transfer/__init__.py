"""Transfer learning: a label holder teaches a learner that has other columns, through the few ids that they share.

The holder encrypts a target for each shared row, under its own key. The learner fits its last layer to those in
closed form, at several widths, and keeps the one that the holder finds best among those that hide its labels. To
predict, it computes encrypted scores, which the holder turns into probabilities without knowing whose they are.
"""
