"""The messages of the gRPC API. `./dev build` generates them from proto/embank/v1."""
