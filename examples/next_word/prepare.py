"""Cuts tweets into rows of a context and the word that follows: `python prepare.py TWEETS.csv.gz`."""

import csv
import gzip
import random
import re
import sys
from collections import Counter
from pathlib import Path

CLASSES, CONTEXT = 100, 6


def main(source):
    with gzip.open(source, "rt", encoding="utf-8", newline="") as file:
        tweets = [
            re.findall(r"[a-z]+(?:'[a-z]+)?", re.sub(r"@\w+|<\w+>|&\w+;", "", row["text"].lower()))
            for row in csv.DictReader(file)
        ]
    # Class names are told to all parties, so a real job would take these from a public word list.
    common = {word for word, _ in Counter(word for tweet in tweets for word in tweet).most_common(CLASSES)}
    rng = random.Random(0)
    with Path(__file__).with_name("words.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["context", "next"])
        # One row for each tweet, or a test row's answer could stand in the context of a training row.
        for tweet in tweets:
            if places := [place for place in range(1, len(tweet)) if tweet[place] in common]:
                place = rng.choice(places)
                rows.writerow([" ".join(tweet[max(0, place - CONTEXT) : place]), tweet[place]])


if __name__ == "__main__":
    main(sys.argv[1])
