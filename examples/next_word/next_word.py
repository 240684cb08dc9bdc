"""A model that predicts the next word of a text. It uses nothing of fedweave but the contract in docs/python.md."""

import torch
from torch import nn


class NextWord(nn.Module):
    local_parameters = ["habit"]

    def __init__(self, buckets, classes, width=48, guesses=512):
        super().__init__()
        self.words = nn.Embedding(buckets, width, padding_idx=0)
        nn.init.normal_(self.words.weight, std=0.1)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, classes)
        self.ahead = nn.Linear(width, guesses)
        # How much this party's writers like each word. It never leaves the party.
        self.habit = nn.Parameter(torch.zeros(classes))

    def forward(self, words):
        """`words` is `[batch, length]`, padded with zeros at the end."""
        states, _ = self.reader(self.words(words))
        last = ((words > 0).sum(dim=1) - 1).clamp(min=0)
        logits = self.head(states[torch.arange(len(words)), last]) + self.habit
        if not self.training:
            return logits
        # Each earlier word is a lesson too: the model guesses a short hash of it from the words before.
        known = words[:, 1:] > 0
        targets = words[:, 1:][known] % self.ahead.out_features
        loss = nn.functional.cross_entropy(self.ahead(states[:, :-1][known]), targets, reduction="sum")
        return logits, loss / max(len(targets), 1)
