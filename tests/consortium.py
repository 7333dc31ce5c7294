"""Real sites on loopback: a process and a folder each, holding only its own data and key."""

import json
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import cache, partial
from itertools import count, cycle
from unittest.mock import patch

from unpooled.cli import main
from unpooled.net import Party
from unpooled.net.site.identity import new_identity
from unpooled.net.site.relay import Relay

from programs import play_at_site
from support import write_job

# Sites fork from a process that has only imported the product, which saves seconds for each.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["preloading"])
PATIENCE = 300  # only a hung test waits this long; outwaiting a silent cheater takes 170 s


@cache
def _own_ports():
    """Below the range that outgoing connections use. Holding a block's first port reserves it."""
    for first in range(20_000, 32_000, 500):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", first)), cycle(range(first + 1, first + 500))
    raise RuntimeError("other test processes hold every block of ports")


def free_ports(wanted):
    ports, (_, block) = [], _own_ports()
    while len(ports) < wanted:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(block))) as end:
            ports.append(end.getsockname()[1])
    return ports


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Consortium:
    def __init__(self, root, owners, servers=(), listening=None, extra=None, **tables):
        self.root, self.names = root, [*servers, *owners]
        listening = self.names if listening is None else listening
        self.ports = dict(zip(listening, free_ports(len(listening))))
        parties = {name: {"certificate": f"{name}.crt"} for name in self.names}
        for name, port in self.ports.items():
            parties[name]["address"] = f"127.0.0.1:{port}"
        for name, keys in tables.pop("parties", {}).items():
            parties[name] |= keys
        tables["network"] = {"timeout": 30, "wait": 120, **tables.get("network", {})}
        self.job = write_job(root / "all", owners, servers=servers, parties=parties, **tables)
        for file, text in (extra or {}).items():
            (self.job.parent / file).write_text(text)
        self._processes = {}
        for name in self.names:
            (root / name).mkdir()
            for file in [self.job, *self.job.parent.glob(f"{name}.*")]:
                shutil.copy(file, root / name)
            for file, text in (extra or {}).items():
                (root / name / file).write_text(text)
        for name in self.names:
            self.issue(name, *new_identity(name, 30))

    def issue(self, name, key, certificate, to=None):
        (self.root / name / f"{name}.key").write_bytes(key)
        for site in to or self.names:
            (self.root / site / f"{name}.crt").write_bytes(certificate)

    def start(self, name, *options, command="party", fault=None, environment=None):
        """`fault` is (the end of a step's name, an action), done as that message is first sent.

        A third item is the number of such messages to let through before.
        """
        out = ["--out", "run"] if command == "party" else []
        arguments = [command, "job.toml", "--name", name, "--key", f"{name}.key", *out, *options]
        self._launch(name, partial(main, list(map(str, arguments))), fault, environment)

    def play(self, program):
        """Each site's result of a function from `programs`."""
        for name in self.names:
            self._launch(name, partial(play_at_site, program, name))
        return {name: json.loads(log) for name, log in self.finish().items()}

    def _launch(self, name, work, fault=None, environment=None):
        (self.root / name / "log").write_text("")
        arguments = self.root / name, work, fault, environment
        self._processes[name] = _PROCESSES.Process(target=_site, args=arguments)
        # Older Pythons do not hand `sys.path` to the process that preloads.
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
            self._processes[name].start()

    def start_all(self, *options, but=(), **keywords):
        for name in self.names:
            if name not in but:
                self.start(name, *options, **keywords)

    def finish(self, *names, status=0):
        """What each printed, having checked its exit status."""
        names = names or list(self._processes)
        for name in names:
            self._processes[name].join(PATIENCE)
        found = {name: self._processes[name].exitcode for name in names}
        logs = "\n".join(f"--- {name}\n{self.log(name)[-1500:]}" for name in self._processes)
        assert found == dict.fromkeys(names, status), logs
        assert "Traceback" not in logs, logs
        return {name: self.log(name) for name in names}

    def train(self, *options):
        self.start_all(*options)
        return self.finish()

    def others(self, *left_out):
        return [name for name in self.names if name not in left_out]

    def run(self, name):
        return self.root / name / "run"

    def log(self, name):
        return (self.root / name / "log").read_text()

    def last_line(self, name):
        return self.log(name).splitlines()[-1]

    def audit(self, name):
        lines = (self.run(name) / "audit.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def signal(self, name, number):
        os.kill(self._processes[name].pid, number)

    def wait_until_held(self, name):
        until((self.root / name / "held").exists)

    def release(self, name):
        (self.root / name / "held").unlink()

    def stop(self):
        for process in self._processes.values():
            process.kill()
            process.join()


def _site(folder, work, fault, environment):
    os.chdir(folder)
    for key in [key for key in os.environ if key.lower().endswith("_proxy")]:
        del os.environ[key]
    os.environ.update(environment or {})
    with open("log", "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if fault:
        _arrange(*fault)
    work()


def _arrange(ending, action, spared=0):
    send, seen = Party.send, count()

    def faulty(party, peer, step, *arrays):
        if step.endswith(ending) and next(seen) == spared:
            Party.send = send
            _ACTIONS[action]()
        send(party, peer, step, *arrays)

    Party.send = faulty


def _hold():
    with open("held", "w"):
        pass
    until(lambda: not os.path.exists("held"))


def _compute():
    """Busy in Python for three times the timeout of the test that uses it."""
    end = time.monotonic() + 6.5
    while time.monotonic() < end:
        sum(range(10_000))


def _tap_relay():
    pass_on = Relay.pass_on

    def tapped(relay, source, session, index, action, data):
        with open("relayed", "ab") as file:
            file.write(data)
        pass_on(relay, source, session, index, action, data)

    Relay.pass_on = tapped


def _raise():
    raise ValueError("patient Ada Quill has 4711")


_ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "hold": _hold,
    "compute": _compute,
    "raise": _raise,
    "tap the relay": _tap_relay,
}
