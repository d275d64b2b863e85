"""The layers that look along a sequence. All others act on each of its steps."""
