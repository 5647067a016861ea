"""How a worker names itself in the rounds of synchronous updates."""

from __future__ import annotations

import os
import secrets

from embank._values import checking
from embank.errors import InvalidArgument
from embank.v1 import embank_pb2

_REDUCTIONS = {"sum": embank_pb2.Replica.SUM, "mean": embank_pb2.Replica.MEAN}

# The variables in which a launcher gives its job's name, and the number of its processes.
_LAUNCHERS = (
    ("TORCHELASTIC_RUN_ID", "WORLD_SIZE"),
    ("OMPI_MCA_ess_base_jobid", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_JOB_ID", "SLURM_NTASKS"),
)

_PROCESS_BITS = secrets.randbits(64)


def replica_of(
    index: int | None, count: int | None, reduction: object, job: str | None
) -> embank_pb2.Replica | None:
    """None if updates are not synchronous."""
    if job is not None and not isinstance(job, str):
        raise InvalidArgument(f"job is {job!r}; give a name")
    if index is None and count is None and reduction is None:
        return None
    if reduction not in tuple(_REDUCTIONS):
        raise InvalidArgument(
            f"reduction is {reduction!r}; synchronous replicas need 'sum' or 'mean'"
        )
    with checking(index, f"replicas={count!r}", "replica"):
        if index is None or count is None or not 0 <= index < count:
            raise InvalidArgument(
                f"replica is {index} and replicas is {count}; give both, and count from 0"
            )
        return embank_pb2.Replica(
            index=index,
            count=count,
            reduction=_REDUCTIONS[str(reduction)],
            job=_job_from_environment(count) if job is None else job,
            process=(_PROCESS_BITS ^ os.getpid() << 1) | 1,  # Forks share the bits.
        )


def _job_from_environment(replicas: int) -> str:
    if named := os.environ.get("EMBANK_JOB"):
        return named
    for name, size in _LAUNCHERS:
        # A launcher that has started only some of the replicas has a name that the others lack.
        if os.environ.get(size) == str(replicas) and os.environ.get(name, "none") != "none":
            return os.environ[name]
    return ""
