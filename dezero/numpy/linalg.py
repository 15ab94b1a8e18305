"""`numpy.linalg`, as `dezero.numpy` has it."""

import numpy.linalg

from dezero.numpy.wrapping import stand_for

stand_for(numpy.linalg, globals(), {})
