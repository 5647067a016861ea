"""Trains tables from inside a step that Keras or JAX differentiates. It imports no framework."""
