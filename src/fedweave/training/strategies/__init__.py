"""What a party sends in a round, and what the coordinator makes of the mean.

A strategy is a file here, and a line in `settings.round_keys.STRATEGIES`.
"""
