import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero import Variable


def test_calls_and_memory_by_operation():
    x = Variable(np.ones((100, 50)))
    with dezero.profile() as p:
        F.tanh(F.tanh(x).T).sum().backward()
    F.tanh(x)
    forward, backward = p.costs["Tanh", "forward"], p.costs["Tanh", "backward"]
    assert (forward.calls, forward.nbytes) == (backward.calls, backward.nbytes) == (2, 80_000)
    assert p.costs["Transpose", "forward"].nbytes == 0
    assert [line.split()[1] for line in str(p).splitlines() if line.startswith("Tanh")] == ["2"]


def test_nested_and_failed_operations_are_not_counted_twice():
    x = Variable(np.ones(3))
    with dezero.profile() as p:
        with pytest.raises(ValueError):
            x + np.ones(2)
        F.sin(x).backward(create_graph=True)
    assert p.costs["Cos", "forward"].calls == 1 and ("Add", "forward") not in p.costs
    assert all(cost.seconds > 0 for cost in p.costs.values())
    assert sum(cost.seconds for cost in p.costs.values()) < p.seconds
