"""The parts of a custom training loop, as each of Keras's backends spells them."""

import keras
from keras import ops

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax


def gradients(loss_of, *groups):
    """One forward pass, which gives a loss for each group of variables, and a backward for each."""
    if BACKEND == "tensorflow":
        with tf.GradientTape(persistent=len(groups) > 1) as tape:
            losses = loss_of()
        return [tape.gradient(loss, group) for loss, group in zip(losses, groups, strict=True)]
    if BACKEND == "torch":
        losses, lists = loss_of(), []
        for loss, group in zip(losses, groups, strict=True):
            for variable in group:
                variable.value.grad = None
            loss.backward(retain_graph=True)
            lists.append([variable.value.grad for variable in group])
            for variable in group:
                variable.value.grad = None
        return lists

    def own_loss(values, index):
        with keras.StatelessScope(list(zip(groups[index], values, strict=True))):
            return loss_of()[index]

    return [jax.grad(own_loss)([v.value for v in group], i) for i, group in enumerate(groups)]


def clip_by_global_norm(gradients, limit):
    if BACKEND == "tensorflow":
        return tf.clip_by_global_norm(gradients, limit)[0]
    norm = ops.sqrt(sum(ops.sum(one * one) for one in gradients))
    return [one * limit / ops.maximum(norm, limit) for one in gradients]


def dense(gradients):
    """TensorFlow's are sparse for an embedding, and cannot be added up as they are."""
    return list(map(tf.convert_to_tensor, gradients)) if BACKEND == "tensorflow" else gradients
