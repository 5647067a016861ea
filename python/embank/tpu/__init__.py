"""TensorFlow's TPU embedding ops, on Embank's tables. docs/migration.md has the whole list.

Each op has the name of its Python wrapper in TensorFlow, and also its name in `tf.raw_ops`.
"""

from embank.tpu._filenames import sharded_filename, sharded_filespec
from embank.tpu._parameters import (
    load_tpu_embedding_adagrad_momentum_parameters,
    load_tpu_embedding_adagrad_parameters,
    load_tpu_embedding_adam_parameters,
    load_tpu_embedding_ftrl_parameters,
    load_tpu_embedding_momentum_parameters,
    load_tpu_embedding_stochastic_gradient_descent_parameters,
    retrieve_tpu_embedding_adagrad_momentum_parameters,
    retrieve_tpu_embedding_adagrad_parameters,
    retrieve_tpu_embedding_adam_parameters,
    retrieve_tpu_embedding_ftrl_parameters,
    retrieve_tpu_embedding_momentum_parameters,
    retrieve_tpu_embedding_stochastic_gradient_descent_parameters,
)
from embank.tpu._stacks import (
    SparseCoreLayout,
    SparseCoreStack,
    parse_sparse_core_stacks,
    sparse_core_stacks,
)
from embank.tpu._updates import (
    xla_sparse_core_adagrad,
    xla_sparse_core_adagrad_momentum,
    xla_sparse_core_adam,
    xla_sparse_core_ftrl,
    xla_sparse_core_sgd,
)

LoadTPUEmbeddingAdagradMomentumParameters = load_tpu_embedding_adagrad_momentum_parameters
LoadTPUEmbeddingAdagradParameters = load_tpu_embedding_adagrad_parameters
LoadTPUEmbeddingADAMParameters = load_tpu_embedding_adam_parameters
LoadTPUEmbeddingFTRLParameters = load_tpu_embedding_ftrl_parameters
LoadTPUEmbeddingMomentumParameters = load_tpu_embedding_momentum_parameters
LoadTPUEmbeddingStochasticGradientDescentParameters = (
    load_tpu_embedding_stochastic_gradient_descent_parameters
)
RetrieveTPUEmbeddingAdagradMomentumParameters = retrieve_tpu_embedding_adagrad_momentum_parameters
RetrieveTPUEmbeddingAdagradParameters = retrieve_tpu_embedding_adagrad_parameters
RetrieveTPUEmbeddingADAMParameters = retrieve_tpu_embedding_adam_parameters
RetrieveTPUEmbeddingFTRLParameters = retrieve_tpu_embedding_ftrl_parameters
RetrieveTPUEmbeddingMomentumParameters = retrieve_tpu_embedding_momentum_parameters
RetrieveTPUEmbeddingStochasticGradientDescentParameters = (
    retrieve_tpu_embedding_stochastic_gradient_descent_parameters
)
XlaSparseCoreSgd = xla_sparse_core_sgd
XlaSparseCoreAdagrad = xla_sparse_core_adagrad
XlaSparseCoreAdagradMomentum = xla_sparse_core_adagrad_momentum
XlaSparseCoreAdam = xla_sparse_core_adam
XlaSparseCoreFtrl = xla_sparse_core_ftrl
ShardedFilename = sharded_filename
ShardedFilespec = sharded_filespec

__all__ = [
    "LoadTPUEmbeddingADAMParameters",
    "LoadTPUEmbeddingAdagradMomentumParameters",
    "LoadTPUEmbeddingAdagradParameters",
    "LoadTPUEmbeddingFTRLParameters",
    "LoadTPUEmbeddingMomentumParameters",
    "LoadTPUEmbeddingStochasticGradientDescentParameters",
    "RetrieveTPUEmbeddingADAMParameters",
    "RetrieveTPUEmbeddingAdagradMomentumParameters",
    "RetrieveTPUEmbeddingAdagradParameters",
    "RetrieveTPUEmbeddingFTRLParameters",
    "RetrieveTPUEmbeddingMomentumParameters",
    "RetrieveTPUEmbeddingStochasticGradientDescentParameters",
    "ShardedFilename",
    "ShardedFilespec",
    "SparseCoreLayout",
    "SparseCoreStack",
    "XlaSparseCoreAdagrad",
    "XlaSparseCoreAdagradMomentum",
    "XlaSparseCoreAdam",
    "XlaSparseCoreFtrl",
    "XlaSparseCoreSgd",
    "load_tpu_embedding_adagrad_momentum_parameters",
    "load_tpu_embedding_adagrad_parameters",
    "load_tpu_embedding_adam_parameters",
    "load_tpu_embedding_ftrl_parameters",
    "load_tpu_embedding_momentum_parameters",
    "load_tpu_embedding_stochastic_gradient_descent_parameters",
    "parse_sparse_core_stacks",
    "retrieve_tpu_embedding_adagrad_momentum_parameters",
    "retrieve_tpu_embedding_adagrad_parameters",
    "retrieve_tpu_embedding_adam_parameters",
    "retrieve_tpu_embedding_ftrl_parameters",
    "retrieve_tpu_embedding_momentum_parameters",
    "retrieve_tpu_embedding_stochastic_gradient_descent_parameters",
    "sharded_filename",
    "sharded_filespec",
    "sparse_core_stacks",
    "xla_sparse_core_adagrad",
    "xla_sparse_core_adagrad_momentum",
    "xla_sparse_core_adam",
    "xla_sparse_core_ftrl",
    "xla_sparse_core_sgd",
]
