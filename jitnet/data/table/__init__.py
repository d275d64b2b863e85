"""How a raw table becomes numbers.

`sources` takes the columns out of a frame, a dict or records, and `cells` says what one cell is.
`readers` turns a cell into a quantity, and `kinds` decides what a column holds. `numeric` and
`categorical` each code one kind of column, and `coding` puts them side by side.
"""

from jitnet.data.table.coding import Coding as Coding
