"""The passes that look along a sequence.

A batch's sequences lie end to end, with no padding: x is (steps, width), and sample i has steps
`starts[i]` to `starts[i + 1]`. To every other pass, each step is simply a sample.
"""
