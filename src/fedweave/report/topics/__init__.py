"""Each module here has `panels(result)`, which yields the sections of its topic, if the result has any."""

import importlib
import pkgutil

from fedweave.report.panels import Panel
from fedweave.store.result import Result


def all_panels(result: Result) -> list[Panel]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [panel for module in modules for panel in module.panels(result)]
