"""`numpy.fft`, as `dezero.numpy` has it."""

import numpy.fft

from dezero.numpy.wrapping import stand_for

stand_for(numpy.fft, globals(), {})
