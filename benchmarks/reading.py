"""How long a clean CSV takes to be read and checked, and an unreadable one to be refused."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import fedweave
from fedweave.errors import InputError, Problems
from fedweave.job.registry import feature_of

SIZE = 100_000_000


def write_clean(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    columns = {
        "id": np.char.add("c", np.arange(rows).astype(str)),
        "label": rng.integers(2, size=rows),
        "city": rng.choice(["Oslo", "Bergen", "New York"], rows),
        "opened": (np.datetime64("2020-01-01") + rng.integers(1500, size=rows)).astype(str),
        **{f"x{place}": rng.normal(size=rows).round(4) for place in range(8)},
    }
    with path.open("wb") as file:
        file.write(f"{','.join(columns)}\n".encode())
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns), file, options)


def unreadable() -> Iterator[tuple[str, bytes]]:
    rows = b"id,label,x\n" + b"c123456,1,0.25\n" * (SIZE // 15)
    yield "random bytes", np.random.default_rng(0).bytes(SIZE)
    yield "JSON", b"{" + b'"1": [2, 3], ' * (SIZE // 13) + b'"2": []}'
    yield "XML", b"<rows>\n" + b'<row id="1" x="2, 3"/>\n<gap/>\n' * (SIZE // 30)
    yield "one line", b"x" * SIZE
    yield "no header", rows[11:]
    yield "a last row cut short", rows + b"c7,1"
    yield "a bad byte at the end", rows + b"c\xff,1,2\n"
    yield "an open quote at the end", rows + b'"c7,1,2\nc8,1,2\n'


def timed(path: Path) -> tuple[float, int]:
    """Seconds of CPU time, and the number of errors."""
    feature = feature_of(fedweave.load_job({"task": "classification", "parties": {"a": {"table": str(path)}}}))
    problems = Problems()
    start = time.process_time()
    try:
        files = feature.open("a", problems)
        problems.raise_errors()
        feature.checked(files, problems, None, labelled=True)
    except InputError:
        pass
    return time.process_time() - start, len(problems.errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--clean-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        write_clean(path, arguments.rows)
        print(f"{arguments.rows:,} clean rows: {min(timed(path)[0] for _ in range(5)):.2f} s, the best of 5")
        for name, content in () if arguments.clean_only else unreadable():
            path.write_bytes(content)
            seconds, errors = timed(path)
            print(f"{name}: {errors} error in {seconds:.1f} s")


if __name__ == "__main__":
    main()
