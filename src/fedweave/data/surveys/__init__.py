"""What the features' `infer.py` share, to guess a job from the parties' folders."""
