"""The everyday tensor functions. Each family's `__all__` says which of its functions are public."""

# ruff: noqa: F403

from rushlight.eager.functions.aliases import *
from rushlight.eager.functions.arithmetic import *
from rushlight.eager.functions.blending import *
from rushlight.eager.functions.closeness import *
from rushlight.eager.functions.comparison import *
from rushlight.eager.functions.complex_numbers import *
from rushlight.eager.functions.contraction import *
from rushlight.eager.functions.diagonals import *
from rushlight.eager.functions.floats import *
from rushlight.eager.functions.indexing import *
from rushlight.eager.functions.joining import *
from rushlight.eager.functions.logic import *
from rushlight.eager.functions.norms import *
from rushlight.eager.functions.products import *
from rushlight.eager.functions.queries import *
from rushlight.eager.functions.rearranging import *
from rushlight.eager.functions.reductions import *
from rushlight.eager.functions.scans import *
from rushlight.eager.functions.scattering import *
from rushlight.eager.functions.sets import *
from rushlight.eager.functions.shapes import *
from rushlight.eager.functions.slicing import *
from rushlight.eager.functions.sorting import *
from rushlight.eager.functions.special import *
from rushlight.eager.functions.statistics import *
from rushlight.eager.functions.trigonometry import *
