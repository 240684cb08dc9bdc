"""How long one row takes to score, in Python and over HTTP: `python benchmarks/serving.py [MODEL ...]`.

Each model is trained on 20,000 rows of give-me-some-credit, and scores 300 others one at a time. Times are medians in
milliseconds. Each way's scores are compared with those that `fedweave predict` writes for the same rows.
"""

import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from common import COMMAND, data_folder

import fedweave

LABEL, SCORE = "SeriousDlqin2yrs", "score_1"
TRAINED, SCORED = 20_000, 300


def timed(score, rows):
    """The scores, the median wall time, and this process's median CPU time."""
    scores, wall, cpu = [], [], []
    for row in rows:
        began = time.perf_counter(), time.process_time()
        scores.append(score(row))
        wall.append(time.perf_counter() - began[0])
        cpu.append(time.process_time() - began[1])
    return np.array(scores), 1000 * statistics.median(wall), 1000 * statistics.median(cpu)


@contextmanager
def served(folder):
    with subprocess.Popen([COMMAND, "serve", folder, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = next(found[1] for line in server.stdout if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            with closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
                yield connection, psutil.Process(server.pid)
        finally:
            server.terminate()


def over_http(folder, rows):
    """The CPU time is the client's median and the server's mean."""
    with served(folder) as (connection, server):

        def score(row):
            connection.request("POST", "/predict", json.dumps({"rows": [row]}))
            return json.loads(connection.getresponse().read())["predictions"][0][SCORE]

        score(rows[0])
        before = sum(server.cpu_times()[:2])
        scores, wall, cpu = timed(score, rows)
        return scores, wall, cpu + 1000 * (sum(server.cpu_times()[:2]) - before) / len(rows)


def under_onnx(folder, table):
    inputs = fedweave.export(folder, folder / "model.onnx").inputs
    import onnxruntime  # Only now that the export has turned its telemetry off.

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    rows = [{name: np.array([row[name]], float) for name in inputs} for _, row in table.iterrows()]
    return timed(lambda row: session.run([SCORE], row)[0][0], rows)


def measure(model, known, new, home):
    job = {"task": "classification", "data": {"label": LABEL}, "parties": {"bank": {"table": known}}}
    fedweave.run(job | {"model": {"name": model}}, home / "run")
    fedweave.predict(home / "run", job | {"parties": {"bank": {"table": new}}}, home / "batch")
    batch = pd.read_csv(home / "batch/parties/bank/predictions.csv")[SCORE].to_numpy()
    predictor = fedweave.load_predictor(home / "run")
    arrow = pa.Table.from_pandas(new, preserve_index=False)

    def in_python(rows):
        return timed(lambda row: predictor.predict(row)[SCORE][0].as_py(), rows)

    ways = {
        "load_predictor, pandas": in_python([new.iloc[[row]] for row in range(SCORED)]),
        "load_predictor, Arrow": in_python([arrow[row : row + 1] for row in range(SCORED)]),
        "serve": over_http(home / "run", arrow.to_pylist()),
        "onnxruntime": under_onnx(home / "run", new),
    }
    for way, (scores, wall, cpu) in ways.items():
        print(f"| {model} | {way} | {wall:.2f} | {cpu:.2f} | {np.abs(scores - batch).max():.0e} |", flush=True)


if __name__ == "__main__":
    table = pd.read_csv(data_folder() / "give-me-some-credit" / "cs-training.csv.gz")
    table = table.rename(columns={table.columns[0]: "id"})
    new = table[TRAINED : TRAINED + SCORED].drop(columns=LABEL).reset_index(drop=True)
    print("| Model | Way | Wall | CPU | Largest difference |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or ["boosted-trees", "mlp"]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, table[:TRAINED], new, Path(scratch))
