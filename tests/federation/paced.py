"""A user's model that is slow wherever a file named `slow` lies beside it, so that a test can act in mid-round."""

import time
from pathlib import Path

import torch


class Linear(torch.nn.Linear):
    def forward(self, x):
        if self.training and Path(__file__).with_name("slow").exists():
            time.sleep(2)
        return super().forward(x)
