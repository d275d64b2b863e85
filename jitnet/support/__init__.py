"""What every part needs: checks of arguments and arrays, tables, and the terminal."""

from jitnet.support.arguments import Margins, Pair, Shape, blaming
from jitnet.support.arrays import as_numeric, refuse, require_finite
from jitnet.support.configured import Configured, Fixed, constructor_defaults
