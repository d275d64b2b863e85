"""Reading CSV, one step to a module.

`text` cuts a file into rows, `layout` finds the table among them, and `columns` makes an array of
each column. `reader` runs these in turn.
"""
