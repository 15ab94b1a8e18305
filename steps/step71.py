"""Step 71: LoRA.

To teach a trained network something new, we need not change all of its weights. Low-rank adaptation
freezes a matrix W and learns W + A B instead, where A has only a few columns and B as few rows.
A and B are small, so they are quick to train and to store. After training we add A B to W, and the
network is as fast as before.

First we write this by hand for one layer. Then we train a small GPT to count up, and use
`L.add_lora` to teach it to count down.
"""

import copy
import tempfile
from pathlib import Path

import numpy as np

import dezero.functions as F
import dezero.layers as L
from dezero import Parameter
from dezero.models import GPT
from dezero.optimizers import Adam

np.random.seed(0)


def train(model, loss_of, steps):
    optimizer = Adam(0.01).setup(model)  # It leaves frozen Parameters alone.
    for _ in range(steps):
        loss = loss_of(model)
        model.cleargrads()
        loss.backward()
        optimizer.update()
    return loss.item()


class Adapted(L.Layer):
    def __init__(self, base, rank):
        self.base = base.freeze()
        # With B at zero, we start from the trained layer. If A were zero too, neither would ever
        # get a gradient: each one's gradient is a product with the other.
        self.A = Parameter(np.random.randn(base.in_size, rank) / np.sqrt(base.in_size))
        self.B = Parameter(np.zeros((rank, base.out_size)))

    def forward(self, x):
        return self.base(x) + x @ self.A @ self.B  # x @ A comes first, so A B is never formed


base = L.Linear(32, in_size=32, dtype=np.float64)
change = np.random.randn(32, 2) @ np.random.randn(2, 32) / 10  # The new task differs by rank 2.
x = np.random.randn(200, 32)
t = x @ (base.W.data + change)

layer = Adapted(base, rank=2)
train(layer, lambda layer: F.mean_squared_error(layer(x), t), steps=300)
gap = abs(layer.A.data @ layer.B.data - change).max()
print(f"{layer.A.size + layer.B.size} weights found a change of {change.size} to within {gap:.0e}")
assert gap < 0.01 and base.W.grad is None


def counting(stride):
    """A loss function that teaches a GPT to count: up for a stride of +1, down for -1."""
    ids = (np.arange(10)[:, None] + stride * np.arange(7)) % 10
    return lambda gpt: F.softmax_cross_entropy(gpt(ids[:, :-1]), ids[:, 1:], axis=-1)


pretrained = GPT(vocab_size=10, context_size=6, dim=32, heads=2, layers=1)
train(pretrained, counting(+1), steps=40)
print("before:", pretrained.generate([5], 4))
assert pretrained.generate([5], 4).tolist() == [5, 6, 7, 8, 9]

gpt = copy.deepcopy(pretrained)
L.add_lora(gpt, ["fc1", "fc2"], rank=4)
train(gpt, counting(-1), steps=100)
trained = sum(p.size for p in gpt.params() if p.requires_grad)
print(f"after training {trained} of {sum(p.size for p in gpt.params())} weights:", end=" ")
print(gpt.generate([5], 4))

# Someone who has the pretrained model needs only the small matrices, which are called the adapter.
with tempfile.TemporaryDirectory() as folder:
    L.save_lora(gpt, Path(folder) / "down.npz")
    L.load_lora(pretrained, Path(folder) / "down.npz")
L.merge_lora(pretrained)
assert pretrained.generate([5], 4).tolist() == [5, 4, 3, 2, 1]
