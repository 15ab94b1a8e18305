"""Step 69: complex gradients.

A complex number z = a + ib is two real numbers. So a real loss L has two slopes. We pack them into
one gradient, dL/da + i dL/db. Then `z -= rate * gradient` goes downhill, as it does for real z.

Does each Function need a new backward? Most do not. Suppose that y = f(z) has a complex derivative
f'(z). Write conj for the conjugate: conj(a + ib) = a - ib. Then the chain rule is

    gz = gy conj(f'(z))

Now take the conjugate of both sides:

    conj(gz) = conj(gy) f'(z)

This is the rule for real numbers again. So the backward pass carries conj(g) in place of g, and
takes the conjugate once more at the end. Only functions with no complex derivative need new rules,
such as `abs`, `real`, `imag` and `conj`.
"""

import numpy as np

import dezero
from dezero import Function, Variable


class Cube(Function):
    """Written for real numbers, and not changed."""

    def forward(self, z):
        return z**3

    def backward(self, gy):
        return gy * 3 * self.inputs[0] ** 2


class SquaredMagnitude(Function):
    """|z|² = a² + b² has no complex derivative. Its gradient is 2z, so we pass on conj(2z)."""

    def forward(self, z):
        return z.real**2 + z.imag**2

    def backward(self, gy):
        return gy * 2 * self.inputs[0].conj()


def loss(z):
    """Zero at the three cube roots of 1."""
    return SquaredMagnitude()(Cube()(z) - 1)


# The gradient is the two slopes that finite differences give.
start, h = np.array(-1 + 0.5j), 1e-6
z = Variable(start)
loss(z).backward()
along_a, along_b = ((loss(start + d) - loss(start - d)).data / (2 * h) for d in (h, 1j * h))
print(f"gradient {z.grad:.4f}, finite differences {along_a + 1j * along_b:.4f}")
assert np.isclose(z.grad.data, along_a + 1j * along_b)

# Gradient descent finds a root.
for _ in range(100):
    z.cleargrad()
    loss(z).backward()
    z.data = z.data - 0.02 * z.grad.data
print(f"a cube root of 1: {z:.4f}")
assert np.isclose(z.data, np.exp(2j * np.pi / 3))

# A real input gets a real gradient, even if the values in between are complex. A spectrum has the
# same energy as its signal, sum(x²), so the gradient is 2x.
x = np.array([1.0, -2.0, 0.5, 3.0])
gradient = dezero.grad(lambda x: np.sum(abs(np.fft.fft(x, norm="ortho")) ** 2))(x)
print("gradient of the energy:", gradient)
assert gradient.dtype == np.float64 and np.allclose(gradient, 2 * x)
