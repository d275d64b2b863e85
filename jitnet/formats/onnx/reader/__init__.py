"""ONNX models as nets of ordinary layers.

Nothing here runs a model. Each of its values is a `Tracked` operand: either a constant, or the
result of a layer, with a record of where in that result each of its numbers lies. Transposing,
reshaping and slicing only change the record. When an operator needs its input in some order, a
layer that rearranges is added, unless the numbers already lie so, as they nearly always do.
"""
