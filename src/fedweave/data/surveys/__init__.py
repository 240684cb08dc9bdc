"""Guesses a job from a party's folder, by the form of the data.

Each module has `survey(folder, parties, given, task)`, which gives a `Survey`, or None if the folder is not of
its form. `given` holds the keys that the user has set, and `task` the task if they have set it.
"""
