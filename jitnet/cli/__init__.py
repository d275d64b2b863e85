"""The commands of `python -m jitnet`."""
