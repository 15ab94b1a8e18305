"""Step 53: saving and loading.

All that a model has learned is in its Parameters. Each has a path through the Layers that hold it,
such as `l0/W`, and a file of arrays under those names is enough to restore it. The code that builds
the model is not saved, so loading runs nothing from the file.
"""

import numpy as np

from dezero.models import MLP

x = np.random.randn(4, 5)
model = MLP((8, 3))
expected = model(x)
model.save_weights("step53.npz")
with np.load("step53.npz") as arrays:
    print("step53.npz holds", {name: array.shape for name, array in arrays.items()})

restored = MLP((8, 3))
restored.load_weights("step53.npz")
assert np.array_equal(restored(x).data, expected.data)

try:
    MLP((9, 3)).load_weights("step53.npz")
except ValueError as error:
    print("another shape is refused:", error)
