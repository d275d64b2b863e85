"""The network, and running it on data."""

from jitnet.net.network import Net

__all__ = ["Net"]
