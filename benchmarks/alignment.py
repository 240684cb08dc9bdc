"""The speed of alignment: `python benchmarks/alignment.py [PYTHON]`.

PYTHON is an interpreter that has `openmined-psi`, whose pins do not fit this package's. Times are the CPU seconds of
both sides together, on one core, for two sets that share half their ids.
"""

import subprocess
import sys
import time
from functools import partial

import pyarrow as pa

from fedweave.comm.disclosure import Kind
from fedweave.engines.local import run_local
from fedweave.names import COORDINATOR
from fedweave.protocols.alignment import align, match

COUNT, MANY, REPEATS = 5000, 1_000_000, 3
OPENMINED = """
import sys, time
import private_set_intersection.python as psi
count = int(sys.argv[1])
mine, theirs = ([f"id{number}" for number in range(start, start + count)] for start in (0, count // 2))
start = time.process_time()
client, server = psi.client.CreateWithNewKey(True), psi.server.CreateWithNewKey(True)
setup = server.CreateSetupMessage(0.0, count, theirs, psi.DataStructure.RAW)
assert len(client.GetIntersection(setup, server.ProcessRequest(client.CreateRequest(mine)))) == count // 2
print(time.process_time() - start)
"""


def seconds(count, *, matcher=False, only_ecdh=False):
    sets = {"a": range(count), "b": range(count // 2, count // 2 + count)}
    ids = {name: pa.array([f"id{number}" for number in numbers], pa.large_string()) for name, numbers in sets.items()}
    role = partial(align, members=list(ids), matcher=matcher, only_ecdh=only_ecdh, cores=1)
    roles = {name: partial(role, ids=ids[name]) for name in ids}
    roles[COORDINATOR] = partial(match, members=list(ids)) if matcher else lambda link: None
    start = time.process_time()
    rows = run_local(roles, list(Kind)).results
    elapsed = time.process_time() - start
    assert ids["a"].take(rows["a"]) == ids["b"].take(rows["b"])
    assert len(rows["a"]) == count // 2
    return elapsed


if __name__ == "__main__":
    ours, theirs = [], []
    for _ in range(REPEATS):
        ours.append(seconds(COUNT, only_ecdh=True))
        theirs += [float(subprocess.check_output([python, "-c", OPENMINED, str(COUNT)])) for python in sys.argv[1:]]
    print(f"ECDH: {COUNT / min(ours):,.0f} ids a side each second")
    if theirs:
        print(f"openmined-psi: {COUNT / min(theirs):,.0f}; ratio {min(theirs) / min(ours):.2f}")
    oprf = MANY / min(seconds(MANY) for _ in range(REPEATS))
    print(f"OPRF: {oprf:,.0f} ids a side each second at a million; {oprf * min(ours) / COUNT:.0f} times ECDH")
    print(f"matcher: {seconds(MANY, matcher=True):.1f} s for a million ids a side")
