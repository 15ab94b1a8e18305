"""Step 70: loops that stay loops.

The recorder of step 66 does not see a Python loop. It only sees the body, again and again. So a
loop of 10,000 steps is recorded 10,000 times.

`scan` is a loop in a fixed form. The value that one step passes to the next is called the carry. A
step takes the carry and one input. It returns the next carry and one output. All steps run the same
function, so it is enough to record one.

What about the backward pass? It is a scan too. It runs from the last step to the first, and its
carry is the gradient. We write both by hand, and then let `dezero.scan` do the same.
"""

import numpy as np

import dezero


def scan(f, carry, xs):
    ys = []
    for x in xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.array(ys)


def cell(h, x, w):
    return np.tanh(w * h + x)


def gradient_by_hand(w, xs):
    """The gradient of the last h with respect to w."""
    _, hs = scan(lambda h, x: (cell(h, x, w), h), 0.0, xs)  # keep each step's input

    def backward_step(carry, row):
        gh, gw = carry
        _, pullback = dezero.vjp(cell, *row, w)
        gh, _, gw_here = pullback(gh)
        return (gh, gw + gw_here), None  # w is used at every step, so its gradients add up

    (_, gw), _ = scan(backward_step, (1.0, 0.0), np.stack([hs, xs], axis=1)[::-1])
    return gw


def last_h(w, xs):
    return dezero.scan(lambda h, x: (cell(h, x, w), None), 0.0, xs)[0]


w, xs = np.array(0.9), np.sin(np.arange(20.0))
print("by hand:    ", gradient_by_hand(w, xs))
print("dezero.scan:", dezero.grad(last_h)(w, xs))
assert np.isclose(gradient_by_hand(w, xs), dezero.grad(last_h)(w, xs))

# Compiled, the step is recorded once. A long sequence takes no longer to compile than a short one.
fast = dezero.compile(dezero.grad(last_h))
xs = np.sin(np.arange(2000.0))
difference = (last_h(w + 1e-6, xs) - last_h(w - 1e-6, xs)) / 2e-6
for _ in range(3):
    assert np.isclose(fast(w, xs), difference)
print("2,000 steps:", fast(w, xs))


# An `if` or a `while` on an array's value cannot be recorded. Use `cond` and `while_loop`.
# Here we halve an even n, and turn an odd n into 3n + 1, until it reaches 1.
@dezero.compile
def collatz_steps(n):
    def step(carry):
        n, count = carry
        return dezero.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return dezero.while_loop(lambda carry: carry[0] != 1, step, (n, 0))[1]


counts = [int(collatz_steps(np.array(n))) for n in (1, 6, 27)]
print("steps to reach 1:", counts)
assert counts == [0, 8, 111]
