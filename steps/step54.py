"""Step 54: dropout and test mode.

Dropout silences random units during training, so that none can rely on another, which makes
memorising harder. The survivors are scaled up to keep the mean. Prediction should use every unit,
so the function looks at `Config.train`, which `test_mode()` switches off.
"""

import numpy as np

import dezero
import dezero.functions as F
from dezero import Variable


def dropout(x, ratio):
    if not dezero.Config.train:
        return x
    return x * (np.random.rand(*x.shape) > ratio) / (1 - ratio)


np.random.seed(0)
x = Variable(np.ones(10_000))
for f in (dropout, F.dropout):  # ours, then the package's
    x.cleargrad()
    y = f(x, 0.2)
    y.backward()
    print(y.data[:10], f"mean {y.mean():.3f}")
    assert abs(y.mean() - 1) < 0.02 and np.allclose(x.grad.data, y.data)
    with dezero.test_mode():
        assert (f(x, 0.2) == 1).all()
