"""Step 25: a graph as text.

Graphviz draws graphs from a small language called DOT: one line for each node and one for each
arrow. To write it we walk back through the creators, just as `backward` does, except that here the
order does not matter.
"""

import numpy as np

from dezero import Variable


def to_dot(output):
    ids, lines, pending = {}, [], [output]

    def node(thing, label, shape):
        if thing not in ids:
            ids[thing] = len(ids)
            lines.append(f'{ids[thing]} [label="{label}", shape={shape}]')
        return ids[thing]

    while pending:
        y = pending.pop()
        f = y.creator
        if f is not None and f not in ids:
            box = node(f, type(f).__name__, "box")
            lines.append(f"{box} -> {node(y, y.name or '', 'ellipse')}")
            for x in f.inputs:
                lines.append(f"{node(x, x.name or '', 'ellipse')} -> {box}")
            pending.extend(f.inputs)
    return "digraph {\n  " + "\n  ".join(lines) + "\n}"


a, b = Variable(np.array(2.0), name="a"), Variable(np.array(3.0), name="b")
y = a * b + a
y.name = "y"
text = to_dot(y)
print(text)
assert text.count("->") == 6 and text.count("label") == 6
