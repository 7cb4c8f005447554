"""A real Ray cluster for tests, which talks to nothing beyond this machine."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Through ray.init, since a cluster from `ray start` reports to Ray's makers even with stats off.
HEAD = """
import sys, ray
with ray.init(
    "local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _temp_dir=sys.argv[1]
) as cluster:
    print(cluster.address_info["gcs_address"], flush=True)
    sys.stdin.read()
"""


@contextmanager
def ray_cluster():
    """Yields the cluster's address, and the environment for processes that join it."""
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the cloud providers' metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: use the loopback address.
            "RAY_worker_niceness": "0",  # At Ray's own, workers starve on a busy machine.
        }
        with subprocess.Popen(
            [sys.executable, "-c", HEAD, home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
        ) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, environment
            head.communicate(timeout=60)
