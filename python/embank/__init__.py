"""Client of Embank, a durable parameter server for embedding tables.

with embank.serve("store/") as server, embank.connect(server.address) as client:
    users = client.create_table("users", dim=64, optimizer=embank.Adagrad(0.05))
    rows = users.lookup(ids)
    users.update(ids, gradients)
"""

from embank import io, tpu
from embank.bags import Bags
from embank.checkpoint import Checkpoint
from embank.client import Client, connect
from embank.errors import (
    AlreadyExists,
    DataLoss,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    StartAgain,
    Unavailable,
)
from embank.initializers import Constant, Initializer, Normal, TruncatedNormal, Uniform, Zeros
from embank.keys import fingerprint, ids_of
from embank.optimizers import (
    FTRL,
    SGD,
    Adagrad,
    AdagradMomentum,
    Adam,
    Momentum,
    Optimizer,
    RowwiseAdagrad,
)
from embank.quantization import Quantized, SimulatedQuantization
from embank.server import Server, serve
from embank.table import Table, TableState

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "AdagradMomentum",
    "Adam",
    "AlreadyExists",
    "Bags",
    "Checkpoint",
    "Client",
    "Constant",
    "DataLoss",
    "Error",
    "FailedPrecondition",
    "Initializer",
    "InvalidArgument",
    "Momentum",
    "Normal",
    "NotFound",
    "Optimizer",
    "PermissionDenied",
    "Quantized",
    "ResourceExhausted",
    "RowwiseAdagrad",
    "Server",
    "SimulatedQuantization",
    "StartAgain",
    "Table",
    "TableState",
    "TruncatedNormal",
    "Unavailable",
    "Uniform",
    "Zeros",
    "connect",
    "fingerprint",
    "ids_of",
    "io",
    "serve",
    "tpu",
]
