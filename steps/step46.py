"""Step 46: an Optimizer owns the update.

The last hand-written part of the loop is the update. An Optimizer goes through a model's
Parameters, and a subclass says what to do with each. Momentum keeps a velocity, which builds up
along a valley's floor while the steps across it cancel.
"""

import matplotlib.pyplot as plt
import numpy as np

import dezero.functions as F
from dezero import optimizers
from dezero.models import MLP


class Momentum(optimizers.Optimizer):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr

    def update_one(self, param):
        velocity = self.state_of(param, "velocity")["velocity"]  # zeros at first
        velocity *= 0.9
        velocity -= self.lr * param.grad.data
        param.data += velocity


np.random.seed(0)
x = np.linspace(-1, 1, 100)[:, None]
t = np.sin(3 * x) + np.random.normal(0, 0.1, x.shape)

final = {}
for optimizer in (optimizers.SGD(0.03), Momentum(0.03), optimizers.Adam(0.03)):
    np.random.seed(1)
    model, losses = MLP((10, 1), activation=F.tanh), []
    optimizer.setup(model)
    for _ in range(500):
        loss = F.mean_squared_error(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        losses.append(loss.item())
    name = type(optimizer).__name__
    final[name] = round(losses[-1], 4)
    plt.semilogy(losses, label=name)
plt.legend()
plt.savefig("step46.png")
print(final, "; the curves are in step46.png", sep="")
assert final["Momentum"] < final["SGD"] / 2
