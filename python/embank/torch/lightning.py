"""Keeps the tables with Lightning's checkpoints.

trainer = Trainer(plugins=[embank.torch.lightning.CheckpointIO(client)])
"""

from __future__ import annotations

import hashlib
import uuid
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import TorchCheckpointIO

from embank.client import Client
from embank.torch._workers import world_size

_KEY = "embank_checkpoint"


class CheckpointIO(TorchCheckpointIO):
    """Takes a checkpoint on the server with each of Lightning's files, and deletes it with that.

    Loading a file restores the client's namespace, unless there are several workers. A restore
    shuts other clients out, so for them it has to come before the job starts.
    """

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        """Whenever it is interrupted, the file that is there names a checkpoint that exists."""
        name = _prefix(path) + uuid.uuid4().hex[:8]
        self._client.checkpoint(name, metadata={"file": str(path)})
        super().save_checkpoint({**checkpoint, _KEY: name}, path, storage_options)
        self._client.prune_checkpoints(1, prefix=_prefix(path))

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(path, *args, **kwargs)
        if _KEY in checkpoint and max(self._client.replicas or 1, world_size() or 1) == 1:
            self._client.restore(checkpoint[_KEY])
        return checkpoint

    def remove_checkpoint(self, path: str | Path) -> None:
        super().remove_checkpoint(path)
        for checkpoint in self._client.checkpoints():
            if checkpoint.name.startswith(_prefix(path)):
                self._client.delete_checkpoint(checkpoint.name)


def _prefix(path: str | Path) -> str:
    return f"lightning-{hashlib.sha256(str(path).encode()).hexdigest()[:16]}-"
