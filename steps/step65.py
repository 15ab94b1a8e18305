"""Step 65: define, then run.

A graph that is built by running shows a wrong shape only once the data arrives. `Graph` runs the
function on stand-ins that have a shape and a dtype but no numbers. Mistakes show at once, at no
cost however large the arrays, and what was recorded can then be run on real data any number of
times.
"""

import numpy as np

import dezero
from dezero.models import MLP

graph = dezero.Graph(lambda x: x * x + x, dezero.Spec((), np.float64))
for x in (3.0, 5.0):
    y, (gx,) = graph.forward(np.array(x)), graph.backward()
    print(f"x² + x at {x}: {y}, with gradient {gx}")
    assert (y, gx) == (x * x + x, 2 * x + 1)

huge = dezero.Spec((1_000_000, 1_000_000), np.float32)
try:
    dezero.Graph(lambda a, b: a @ b, huge, dezero.Spec((999_999, 10), np.float32))
except ValueError as error:
    print("found without any data:", error)

MLP((100, 10)).summary(dezero.Spec((32, 784), np.float32))
