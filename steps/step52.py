"""Step 52: the GPU.

CuPy offers NumPy's functions on arrays that live on a graphics card. A Function that calls NumPy's
functions on its inputs is passed on to CuPy by itself; to make a new array it asks
`get_array_module` which of the two to use. Moving the model and the data is then the only change.
Without a GPU, this step stays on the CPU and says so.
"""

import time

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero import DataLoader, Function, optimizers
from dezero.datasets import ArrayDataset
from dezero.models import Sequential


class AddRamp(Function):
    def forward(self, x):
        xp = dezero.cuda.get_array_module(x)
        return x + xp.linspace(0, 1, x.shape[-1], dtype=x.dtype)

    def backward(self, gy):
        return gy


np.random.seed(0)
data = np.random.randn(4000, 64).astype(np.float32)
loader = DataLoader(ArrayDataset(data, data[:, :4].argmax(axis=1)), batch_size=200)
model = Sequential(L.Linear(128), AddRamp(), F.relu, L.Linear(4))
optimizer = optimizers.Adam(0.005).setup(model)
if dezero.cuda.gpu_enable:
    model.to_gpu()
    loader.to_gpu()
else:
    print("no GPU is usable, so the CPU stands in")

for epoch in range(4):
    start = time.perf_counter()
    for x, t in loader:
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
    # A GPU works in the background. Reading the loss waits for it, so the time is honest.
    print(f"epoch {epoch}: loss {loss:.3f} in {time.perf_counter() - start:.3f} s")
print("the arrays are from", type(loss.data).__module__)
assert loss < 0.5
