import os
import subprocess
import sys

SCRIPT = """
import numpy as np, lrpilot.cli.sim_pg, lrpilot.cli.sim_td, lrpilot.sim.td.experiment
from lrpilot.sim.td.features import one_hot
print(one_hot(np.array([1]), 2).tolist())
"""


def test_the_simulator_runs_with_nowhere_to_cache():
    # Root can write to the package, so Numba is told to try the home alone.
    homeless = {
        "HOME": os.devnull,
        "XDG_CACHE_HOME": os.devnull,
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator",
    }
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | homeless)
    assert printed.strip() == b"[[0.0, 1.0]]"
