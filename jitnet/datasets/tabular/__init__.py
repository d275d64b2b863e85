"""Reading CSV, one step to a module.

`text` cuts a file into rows, `layout` finds the table among them, `roles` picks the features and
labels, `sheet` gathers their cells, and `columns` makes an array of each. `reader` runs these in
turn, and `cells` says what one cell holds.
"""
