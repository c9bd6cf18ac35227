"""The primitive that stands for a call of cuBLAS."""

from rushlight.compiler.analysis import compiled_primitive
from rushlight.primitives import Family
from rushlight.primitives.primitive import Integers

#: (batch, rows, depth) times (batch, depth, columns), stored in `order`. Each operand for which `turned`
#: is true is given with its last two axes swapped.
library_product = compiled_primitive(
    "library_product", Family.CONTRACTION, turned=tuple[bool, bool], order=Integers
)
