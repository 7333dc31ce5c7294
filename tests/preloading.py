"""Load all that a party may need, once, in a process from which sites or workers are forked.

`make test` runs this first, so that the test processes do not all compile the same kernels.
"""

import gc
import importlib
import pkgutil
from contextlib import suppress

import unpooled

PACKAGES = "cli", "crypto", "federated", "methods", "models.trees", "mpc", "privacy", "runtime"

gc.disable()
for name in "consortium", "torch._dynamo":
    importlib.import_module(name)
for module in pkgutil.walk_packages(unpooled.__path__, "unpooled."):
    if module.name.removeprefix("unpooled.").startswith(PACKAGES):
        with suppress(ImportError):  # it needs an extra, or another processor
            importlib.import_module(module.name)
gc.freeze()
gc.enable()
