"""The passes of a training step that belong to no layer: its batch and its update."""
