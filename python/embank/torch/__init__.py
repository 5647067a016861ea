"""PyTorch's embedding layers, with their weights in Embank.

model.users = embank.torch.Embedding(client.table("users"))
dense, sparse = torch.optim.Adam(model.parameters()), embank.torch.Optimizer(model)
loss(model(batch)).backward()
dense.step(); dense.zero_grad()
sparse.step()
"""

from embank.torch._collection import EmbeddingBagCollection
from embank.torch._layers import Embedding, EmbeddingBag
from embank.torch._optimizer import Optimizer

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingBagCollection", "Optimizer"]
