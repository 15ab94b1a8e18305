"""Step 23: the package.

What we have built is the heart of `dezero`, and from here on we import it. Open `variable.py`,
`function.py` and `backward.py` in `dezero/core` and you will find the same parts under the same
names, with more checks around them. The operations live in `dezero/functions`.
"""

from pathlib import Path

import numpy as np

import dezero
from dezero import Variable

x = Variable(np.array(3.0), name="x")
y = (x - 1) ** 2 * x
y.backward()
print(y, "has the gradient", x.grad)  # The gradient is a Variable too: step 32 says why.
assert x.grad.data == 16

f = y.creator
print("its creator:", type(f).__name__, "of generation", f.generation, "with inputs", f.inputs)
assert f.outputs[0]() is y and f.inputs[1] is x
print("the engine is in", Path(dezero.core.__file__).parent)
