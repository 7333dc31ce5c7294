"""Starting real sites for a benchmark, inside a network namespace that reaches nothing else."""

import json
import os
import subprocess
import sys

UNPOOLED = [sys.executable, "-m", "unpooled"]


def isolate():
    """Start this script again with its own network, which has loopback only, and its own /run."""
    if not os.environ.get("UNPOOLED_ISOLATED"):
        unshare = ["unshare", "-nm" if os.geteuid() == 0 else "-rnm"]
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        command = [*unshare, sys.executable, *sys.argv]
        os.execvpe("unshare", command, environment | {"UNPOOLED_ISOLATED": "1"})
    ip("link", "set", "lo", "up")


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def write_site_job(folder, tables, parties):
    """`parties` gives each name's data file, or None, and its address."""
    folder.mkdir()
    for name, (data, address) in parties.items():
        subprocess.run(
            [*UNPOOLED, "keygen", name, "--out", folder], check=True, capture_output=True
        )
        tables += f'\n[parties.{name}]\ncertificate = "{name}.crt"\naddress = "{address}"\n'
        tables += f"data = {json.dumps(str(data))}\n" if data else ""
    (folder / "job.toml").write_text(tables)


def start_site(folder, name, *options, prefix=()):
    command = [*prefix, *UNPOOLED, "party", "job.toml", "--name", name, "--key", f"{name}.key"]
    with open(folder / f"{name}.log", "w") as log:
        return subprocess.Popen(
            [*command, "--out", name, *options], cwd=folder, stdout=log, stderr=log
        )


def last_line(folder, name):
    return (folder / f"{name}.log").read_text().splitlines()[-1]


def report_of(run):
    return json.loads((run / "report.json").read_text())
