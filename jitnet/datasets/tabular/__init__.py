"""Reading CSV, one step to a module.

`text` cuts a file into cells, `layout` finds the table among them, `columns` picks the features
and labels, and `body` makes the arrays. `reader` runs these in turn; `numerals` reads one number.
`mixed` extends `body` to the text and gaps that `read_table` allows.
"""
