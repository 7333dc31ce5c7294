"""Run a job on two Ray nodes on loopback, and kill the second after round 3. Takes JOB and RUN."""

import os
import sys
import tempfile
from pathlib import Path

from unpooled.job import load_job
from unpooled.runtime.cluster import private_settings
from unpooled.runtime.conduct import rehearse
from unpooled.runtime.listener import Listener


class Saboteur(Listener):
    def __init__(self, kill):
        self.kill = kill

    def progress(self, progress):
        if progress.done == 3:
            self.kill()


def main(home):
    # A dead node is otherwise noticed only after half a minute.
    quick = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
    os.environ.update(private_settings(Path(home)) | quick, RAY_TMPDIR=home)
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False)
    try:
        small = {"num_cpus": 1, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
        cluster.add_node(**small)
        second = cluster.add_node(**small)
        os.environ["RAY_ADDRESS"] = cluster.address
        listener = Saboteur(lambda: cluster.remove_node(second, allow_graceful=False))
        rehearse(load_job(Path(sys.argv[1])), Path(sys.argv[2]), listener, on_ray=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        main(folder)
