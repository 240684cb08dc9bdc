"""Runs every command that docs/results.md names, or those of the sections whose titles hold one of the given words.

python benchmarks/reproduce.py [WORD ...] [--list]
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def commands():
    """Each with the title of its section."""
    for section in (ROOT / "docs" / "results.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        for command in dict.fromkeys(re.findall(r"`((?:\w+=\S+ )?python benchmarks/[^`]+)`", section)):
            yield section.partition("\n")[0], " ".join(command.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--list", action="store_true", help="only print the commands")
    options, failed = parser.parse_args(), []
    chosen = [one for one in commands() if any(word.lower() in one[0].lower() for word in options.words or [""])]
    if not chosen:
        parser.error(f"the sections are: {'; '.join(dict(commands()))}")
    for title, command in chosen:
        print(f"{title}: {command}", flush=True)
        here = command.replace("python", '"$0"', 1)
        if not options.list and subprocess.call(["sh", "-c", here, sys.executable], cwd=ROOT):
            failed.append(command)
    sys.exit("\n".join(["These failed:", *failed]) if failed else 0)


if __name__ == "__main__":
    main()
