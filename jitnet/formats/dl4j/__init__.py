"""Deeplearning4j's `MultiLayerNetwork`, as its `ModelSerializer` writes it."""
