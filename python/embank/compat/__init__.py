"""Messages of TensorFlow and XLA. `./dev build` generates them from proto/embank/compat."""
