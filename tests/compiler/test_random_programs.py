"""Random training steps, compiled against eager."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dezero.functions as F
from dezero import Parameter, Variable, optimizers
from tests.compiler.twins import check, state
from tests.helpers import holder

# Each takes two square matrices and gives one, and keeps its values moderate.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b.T,
    lambda a, b: np.tanh(a * b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.sin(a @ b),
    lambda a, b: F.sigmoid(F.linear(a, b, b[0])),
    lambda a, b: F.leaky_relu(a + 0.123) * F.softmax(b),
    lambda a, b: np.where(a > 0.123, a, np.cos(b)),
    lambda a, b: a - b.mean(axis=0) + b.sum(axis=1, keepdims=True) / 3,
    lambda a, b: np.concatenate([a[1:], b[:1]])[:, ::-1],
    lambda a, b: np.stack([a, b]).reshape(len(a), 2, -1)[:, 1],
    lambda a, b: a[np.arange(len(a)) // 2] + F.log_softmax(b, 0),
    lambda a, b: F.dropout(a, 0.3) + b.detach(),
    lambda a, b: np.cumsum(a, 1) / 3 + F.logsumexp(b),
]

programs = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 9), st.integers(0, 9)),
    min_size=1,
    max_size=7,
)


def compare(operations, size, second_order, kind):
    def program(wrap):
        model = holder(**{name: Parameter(np.random.randn(size, size)) for name in "vw"})
        optimizer = kind(0.01).setup(model)

        @wrap
        def step(x):
            values = [x := Variable(x), model.v, model.w]
            for operation, i, j in operations:
                values.append(operation(values[-1 - i % len(values)], values[j % len(values)]))
            loss = F.mean(np.sin(values[-1] + x * model.v))
            if second_order:
                loss.backward(create_graph=True)
                loss = loss + F.sum(x.grad**2)
            model.cleargrads()
            loss.backward()
            optimizer.update()
            return loss, -values[len(values) // 2]

        for _ in range(3):
            yield step(np.random.randn(size, size)), state(model)

    check(program, traces=1, rtol=1e-7)


@pytest.mark.parametrize(("fast", "examples"), [("0", 60), ("1", 8)])
def test_random_steps(replayed, monkeypatch, fast, examples):
    monkeypatch.setenv("DEZERO_FAST", fast)
    kinds = st.sampled_from([optimizers.SGD, optimizers.MomentumSGD])
    test = given(programs, st.integers(1, 5), st.booleans(), kinds)(compare)
    settings(max_examples=examples, derandomize=True, deadline=None, database=None)(test)()
