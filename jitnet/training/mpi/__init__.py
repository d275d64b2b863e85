"""Data-parallel training. Imported only when a Trainer is given a communicator."""
