"""Runs the workers of a distributed job on the loopback."""

import contextlib
import functools
import subprocess


def run_together(command, environment=None):
    """Two processes, each with its rank as its last argument."""
    with contextlib.ExitStack() as stack:
        workers = []
        for rank in range(2):
            workers += [
                stack.enter_context(subprocess.Popen([*command, str(rank)], env=environment))
            ]
            stack.callback(workers[-1].kill)
        assert [worker.wait(500) for worker in workers] == [0, 0]


def join_jax(coordinator, rank):
    """With two devices in each process."""
    import jax
    from jax._src.lib import _jax

    # JAX has no setting for the address of its collectives, and would take the host's own.
    original = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(original, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        coordinator,
        2,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
