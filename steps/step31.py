"""Step 31: a backward pass is a computation too.

The backward pass of sin(x²) is a cosine and two products. If we do that arithmetic on Variables, it
builds a graph like any other, which leads from x to the gradient. Calling `backward` on that graph
gives the second derivative. Here we do it by hand.
"""

import numpy as np

import dezero.functions as F
from dezero import Variable
from dezero.utils import plot_dot_graph

x = Variable(np.array(0.5), name="x")
a = x**2  # The forward pass would go on to y = sin(a).

ga = F.cos(a)  # Sin's backward
gx = ga * (2 * x)  # Pow's backward
gx.backward()

print(f"y' = {gx:.4f}, y'' = {x.grad:.4f}; the graph of y' is in step31.png")
assert np.isclose(x.grad.data, 2 * np.cos(0.25) - np.sin(0.25))
gx.name = "y'"
plot_dot_graph(gx, verbose=False, to_file="step31.png")
