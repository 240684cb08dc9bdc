"""The figures of the model card, from the rows that one machine holds."""
