"""Step 26: a graph as a picture.

`dezero.utils.get_dot_graph` does what the last step did, and is careful with any name that you give
a Variable. `plot_dot_graph` has Graphviz draw the result, in the format that the file's suffix
names. In a notebook the picture appears below the cell.
"""

from pathlib import Path

import numpy as np

import dezero
from dezero import Variable
from dezero.utils import plot_dot_graph

x, y = Variable(np.array(1.0), name="x"), Variable(np.array(1.0), name="y")
z = (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2
z.name = "z"

plot_dot_graph(z, verbose=False, to_file="step26.png")
print("Himmelblau's function is drawn in step26.png")
assert Path("step26.png").read_bytes().startswith(b"\x89PNG")
assert dezero.utils.get_dot_graph(z).count("Pow") == 4
