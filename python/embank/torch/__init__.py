"""PyTorch's embedding layers, with their weights in Embank.

model = embank.torch.offload(model, client, optimizer=embank.Adagrad(0.05))
optimizer = embank.torch.Optimizer(model, dense=torch.optim.Adam(model.parameters()))
loss(model(batch)).backward()
optimizer.step(); optimizer.zero_grad()
"""

from embank.torch._collection import EmbeddingBagCollection
from embank.torch._layers import Embedding, EmbeddingBag
from embank.torch._lookahead import Lookahead
from embank.torch._materialize import materialize
from embank.torch._offload import offload
from embank.torch._optimizer import Optimizer
from embank.torch._saving import resume, save

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Lookahead",
    "Optimizer",
    "materialize",
    "offload",
    "resume",
    "save",
]
