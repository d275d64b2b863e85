"""Deeplearning4j's `MultiLayerNetwork` and `ComputationGraph`, from its `ModelSerializer`."""
