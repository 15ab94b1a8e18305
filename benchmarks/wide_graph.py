"""Times backward beside forward as the pending nodes multiply. The ratio should stay level."""

import time

import numpy as np

from dezero import Variable

TARGET = 10


def ratio(width):
    x, start = Variable(np.array(1.0)), time.process_time()
    y = sum(x * 2 for _ in range(width))
    middle = time.process_time()
    y.backward()
    end = time.process_time()
    np.testing.assert_equal(x.grad.data, 2 * width)
    return (end - middle) / (middle - start)


if __name__ == "__main__":
    print(f"backward over forward; the target is under {TARGET}")
    for width in 5_000, 50_000:
        print(f"{width:>7,} pending nodes: {np.median([ratio(width) for _ in range(5)]):.2f}")
