"""What fedweave takes from FLARE beyond its documented interface. A new release that lacks any of it fails here."""

import ast
import inspect
from pathlib import Path

import pytest

from fedweave.engines.flare import internals
from fedweave.errors import FedweaveError

pytest.importorskip("nvflare", reason="needs the flare extra")

SOURCES = sorted(Path(internals.__file__).parent.glob("*.py"))


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kind)]


@pytest.mark.parametrize("name", internals.RELIED_ON + internals.ALSO_PRIVATE)
def test_flare_still_has(name):
    assert internals.look_up(name) is not None


def test_flare_still_has_all_that_is_imported_from_it():
    imports = [node for path in SOURCES for node in nodes(path, ast.ImportFrom) if node.module.startswith("nvflare")]
    assert len(imports) > 20
    for node in imports:
        exec(ast.unparse(node), {})


def test_flare_still_reads_each_name_that_is_assigned_to():
    for name in internals.RELIED_ON:
        module, _, attribute = name.partition(":")
        if attribute in ("MAX_WAIT", "_print_hci_message", "_get_client_ip"):
            read = {
                node.id
                for node in nodes(Path(inspect.getfile(__import__(module, fromlist="*"))), ast.Name)
                if isinstance(node.ctx, ast.Load)
            }
            assert attribute in read, f"FLARE no longer uses {name}, so to set it does nothing"
    run = internals.look_up("nvflare.fuel.f3.mpm:MainProcessMonitor.run")
    assert "shutdown_grace_time" in inspect.signature(run).parameters


def test_every_name_that_is_assigned_to_is_looked_up_first():
    targets = [one for node in nodes(Path(internals.__file__), ast.Assign) for one in node.targets]
    assigned = {one.attr for one in targets if isinstance(one, ast.Attribute)}
    assert assigned
    assert assigned <= {name.replace(":", ".").rpartition(".")[2] for name in internals.RELIED_ON}


def test_a_name_that_is_gone_stops_every_process_with_a_clear_message(monkeypatch):
    monkeypatch.delattr("nvflare.fuel.f3.sfm.conn_manager.MAX_WAIT")
    with pytest.raises(FedweaveError, match=r"this release of NVIDIA FLARE has no \S+conn_manager:MAX_WAIT"):
        internals.tune_flare.__wrapped__()
