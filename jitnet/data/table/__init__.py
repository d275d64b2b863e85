"""How a raw table becomes numbers.

`sources` takes out its columns and cells, and `kinds` decides what each column holds. `numeric` and
`categorical` each code one kind of column, and `coding` puts them side by side.
"""

from jitnet.data.table.coding import Coding as Coding
