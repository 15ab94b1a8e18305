"""Step 58: a pretrained network.

The early layers of a trained network find features that suit other tasks too. So we load them,
freeze them, and train only a new last layer, which needs few examples. With a network connection
the start would be `ResNet.from_pretrained("timm/resnet18.a1_in1k")`, as in `examples/finetune.py`.
Offline, a small network stands in: we first train it on the ten digits, then reuse it to tell odd
from even with only 30 labelled images.
"""

import numpy as np
from sklearn.datasets import load_digits

import dezero.functions as F
import dezero.layers as L
from dezero import optimizers
from dezero.models import Sequential


def make_body():
    convolution = L.Conv2d(8, 3, pad=1), F.relu, lambda x: F.pooling(x, 2, 2)
    return Sequential(*convolution, F.flatten, L.Linear(16), F.tanh)


def train(model, x, t, steps):
    optimizer = optimizers.Adam(0.01).setup(model)
    for batch in np.random.randint(len(x), size=(steps, 30)):
        model.cleargrads()
        F.softmax_cross_entropy(model(x[batch]), t[batch]).backward()
        optimizer.update()
    return model


np.random.seed(0)
images, digits = load_digits(return_X_y=True)
images, parity = images.reshape(-1, 1, 8, 8).astype(np.float32) / 16, digits % 2
few, test, source = np.split(np.random.permutation(len(images)), [30, 500])

print("a small network trained here stands in for published weights")
body = make_body()
train(Sequential(body, L.Linear(10)), images[source], digits[source], 500)
body.save_weights("step58.npz")

pretrained = make_body()
pretrained.load_weights("step58.npz")
accuracy = {}
for name, body in [("from scratch", make_body()), ("pretrained", pretrained.freeze())]:
    model = train(Sequential(body, L.Linear(2)), images[few], parity[few], 200)
    accuracy[name] = F.accuracy(model(images[test]), parity[test]).item()
    print(f"{name}: {accuracy[name]:.1%}")
assert accuracy["pretrained"] > accuracy["from scratch"]
