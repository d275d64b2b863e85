"""A net's numbers, apart from its layers: where they come from, and how they are held."""

from jitnet.weights.store import NO_WEIGHTS, Shapes, Store, Supplies, Supply, Weights
