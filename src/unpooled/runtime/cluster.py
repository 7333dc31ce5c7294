"""The Ray engine: a rehearsal whose parties train and mask on a cluster's workers.

Messages still pass in this process. Each piece of work is a function of its request alone, so the
model is the local engine's, and work that is lost with a worker is simply done again.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unpooled.errors import Error, JobError, PartyError
from unpooled.net.memory import usable_cores

_TRIES = 5


class RayPool(Executor):
    def __init__(self, uses_gpu: bool) -> None:
        import ray

        resources = ray.cluster_resources()
        if uses_gpu and not resources.get("GPU"):
            raise JobError('The Ray cluster has no GPU. Set training.device = "cpu".')
        self.workers = max(1, int(resources.get("GPU" if uses_gpu else "CPU", 0)))
        self.nodes: set[str] = set()  # those that have done some work
        remote = ray.remote(
            num_gpus=int(uses_gpu), max_calls=0, max_retries=_TRIES, scheduling_strategy="SPREAD"
        )
        self._task: Any = remote(_work_there)
        self._stored = lru_cache(16)(ray.put)  # a function holds the plan, so it is sent once

    def submit(self, function: Callable[..., Any], /, *requests: Any, **_: Any) -> Future[Any]:
        outcome: Future[Any] = Future()

        def settle(done: Future[Any]) -> None:
            if failure := done.exception():
                reason = str(failure).strip().rpartition("\n")[2]
                outcome.set_exception(PartyError(f"The Ray cluster failed: {reason}"))
                return
            node, result = done.result()
            self.nodes.add(node)
            (outcome.set_exception if isinstance(result, Error) else outcome.set_result)(result)

        self._task.remote(self._stored(function), *requests).future().add_done_callback(settle)
        return outcome


def _work_there(function: Callable[[Any], Any], requests: Any) -> tuple[str, Any]:
    import ray

    node = ray.get_runtime_context().get_node_id()
    try:
        return node, function(requests)
    except Error as error:
        return node, error


@contextmanager
def ray_pool(uses_gpu: bool) -> Iterator[RayPool]:
    """On the cluster that this process has joined, or that RAY_ADDRESS names, or a private one."""
    if find_spec("ray") is None:
        raise JobError('--engine ray needs Ray: pip install "unpooled[ray]".')
    with ExitStack() as undo:
        if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            address = os.environ.get("RAY_ADDRESS", "local") or "local"
            _join(address, undo) if address != "local" else _start_private(undo)
        yield RayPool(uses_gpu)


def _join(address: str, undo: ExitStack) -> None:
    undo.enter_context(_environment({"RAY_USAGE_STATS_ENABLED": "0"}))
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise JobError(f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error
    undo.callback(ray.shutdown)


def private_settings(home: Path) -> dict[str, str]:
    """The environment in which Ray stays on loopback, asks for a token, and contacts nobody."""
    # Without a cluster file in its home, Ray asks cloud metadata addresses who hosts it.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),  # which the real home may have set
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps a node on loopback
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def _start_private(undo: ExitStack) -> None:
    home = undo.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
    undo.enter_context(_environment(private_settings(Path(home))))
    import ray

    undo.callback(ray.shutdown)
    ray.init(
        "local",
        num_cpus=usable_cores(),
        include_dashboard=False,
        logging_level=logging.ERROR,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=home,
    )


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
