"""The trainer and what it works with: optimizers, callbacks, validation and MPI."""
