"""Run secagg and aby3 with each site in its own network namespace, and cut a link in mid-run.

It needs Linux and iproute2. The namespaces and their bridge live inside one more, which goes away
when the script ends.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from deploying import ip, isolate, last_line, report_of, start_site, write_site_job

OWNERS = ["o0", "o1", "o2", "o3"]
TIMEOUT = 5


def build_network():
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    ip("link", "add", "name", "switch", "up", "type", "bridge")
    for number, name in enumerate(OWNERS, 1):
        ip("netns", "add", name)
        ip("link", "add", "name", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        ip("link", "set", name, "master", "switch", "up")
        ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
        ip("-n", name, "link", "set", "eth0", "up")


def start_all(folder, *options):
    return {
        name: start_site(folder, name, *options, prefix=["ip", "netns", "exec", name])
        for name in OWNERS
    }


def run_with_a_cut(folder, method, training, victim):
    """Exit statuses, and the seconds from the cut until the last site has ended."""
    digits, places = load_digits(), {}
    for number, name in enumerate(OWNERS):
        path = folder.parent / f"{name}.npz"
        np.savez(path, x=digits.data[number::4] / 16, y=digits.target[number::4])
        places[name] = path, f"10.77.0.{number + 1}:7001"
    tables = f"""
        data = {{ partition = "horizontal", holdout = 0.2 }}
        model = {{ kind = "logistic" }}
        method = {{ name = "{method}" }}
        network = {{ timeout = {TIMEOUT}, wait = 120 }}
        training = {{ {training} }}
    """
    write_site_job(folder, tables, places)
    sites, log = start_all(folder), folder / "o0/metrics.jsonl"
    while not log.exists() or len(log.read_text().splitlines()) < 3:
        assert sites["o0"].poll() is None, last_line(folder, "o0")
        time.sleep(0.01)
    ip("link", "set", victim, "down")
    cut = time.monotonic()
    statuses = {name: site.wait() for name, site in sites.items()}
    print(f"{method}: cut '{victim}' off; all had ended {time.monotonic() - cut:.1f} s later")
    for name, status in statuses.items():
        print(f"  {name} exits {status}: {last_line(folder, name)}")
    ip("link", "set", victim, "up")
    return statuses


def main(scratch):
    build_network()
    statuses = run_with_a_cut(scratch / "secagg", "secagg", "rounds = 100", "o3")
    report = report_of(scratch / "secagg/o0")
    assert statuses == {"o0": 0, "o1": 0, "o2": 0, "o3": 3} and report["dropped"] == ["o3"]
    print(f"  the others finished {report['steps']} rounds: {report['metrics']}")

    folder = scratch / "aby3"
    assert set(run_with_a_cut(folder, "aby3", "epochs = 30", "o1").values()) == {3}
    assert all("'o1'" in last_line(folder, name) for name in ("o0", "o2", "o3"))
    assert not any(site.wait() for site in start_all(folder, "--resume").values())
    report = report_of(folder / "o0")
    print(f"  with the link back, --resume finished {report['steps']} steps: {report['metrics']}")


if __name__ == "__main__":
    isolate()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
