"""Step 30: why a gradient has no gradient yet.

To get f'' automatically we would call `backward` on f'. But `backward` follows creators, and an
ordinary backward pass computes on bare arrays, which record nothing. The gradient has the right
value and no history.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable

x = Variable(np.array(0.5))
y = F.sin(x)
y.backward()

print(f"y  = {y:.4f}, made by {type(y.creator).__name__}")
print(f"y' = {x.grad:.4f}, made by {x.grad.creator}")
assert np.isclose(x.grad.data, np.cos(0.5)) and x.grad.creator is None
