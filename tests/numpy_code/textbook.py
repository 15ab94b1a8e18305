"""Programs as a textbook of scientific computing has them. Only the import knows of DeZero."""

import dezero.numpy as np


def lu(A):
    n = len(A)
    A += n * np.eye(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        A[[k, p]] = A[[p, k]]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return np.sum(A**2)


def cholesky(B):
    A = B @ B.T + np.identity(len(B))
    L = np.zeros(A.shape)
    for i in range(len(A)):
        for j in range(i + 1):
            s = A[i][j] - np.dot(L[i, :j], L[j, :j])
            L[i][j] = np.sqrt(s) if i == j else s / L[j][j]
    return np.sum(np.sin(L))


def gram_schmidt(A):
    Q, R = np.empty_like(A), np.zeros((A.shape[1], A.shape[1]))
    for k in range(A.shape[1]):
        R[k, k] = np.linalg.norm(A[:, k])
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, A.shape[1]):
            R[k, j] = Q[:, k].dot(A[:, j])
            A[:, j] -= Q[:, k] * R[k, j]
    return np.sum(Q**3) + R.sum()


def gauss_seidel(source):
    n = len(source) + 2
    u = np.ndarray((n, n))
    u.fill(0)
    u[0] = 1
    for _ in range(2):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] = (around - source[i - 1, j - 1]) / 4
    return np.sum(u**2)


def thomas(rows):
    a, b, c, d = rows
    b += 5
    for i in range(1, len(d)):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(len(d))
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(len(d) - 1)):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x @ x


def fdtd(material):
    ex, ey, hz = (np.zeros(material.shape) for _ in range(3))
    for t in range(4):
        ey[0, :] = np.sin(t + 1)
        ey[1:, :] -= 0.5 * material[1:] * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * material[:, 1:] * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return np.mean(hz**2)


def _pressure(p, b, h):
    for _ in range(3):
        pn = p.copy()
        around = pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1]
        p[1:-1, 1:-1] = (around - h * h * b) / 4
        p[:, -1], p[0, :], p[:, 0], p[-1, :] = p[:, -2], p[1, :], p[:, 1], 0


def cavity(settings):
    nu, lid = 0.1 + 0.05 * settings[0, 0], settings[1, 1]
    u, v, p = np.zeros((3, 6, 6))
    h, dt, inner = 0.4, 0.05, np.s_[1:-1, 1:-1]
    for _ in range(3):
        divergence = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
        _pressure(p, divergence / dt, h)
        un, vn = u.copy(), v.copy()
        pushes = p[1:-1, 2:] - p[1:-1, :-2], p[2:, 1:-1] - p[:-2, 1:-1]
        for w, wn, push in zip((u, v), (un, vn), pushes, strict=True):
            carried = un[inner] * (wn[inner] - wn[1:-1, :-2]) + vn[inner] * (
                wn[inner] - wn[:-2, 1:-1]
            )
            spread = wn[1:-1, 2:] + wn[1:-1, :-2] + wn[2:, 1:-1] + wn[:-2, 1:-1] - 4 * wn[inner]
            w[inner] += dt * (nu * spread / h**2 - carried / h - push / (2 * h))
        u[-1, :] = lid
    return np.sum(u**2 + v**2)


def n_body(position):
    velocity, mass = np.zeros_like(position), np.linspace(1, 2, len(position))
    for _ in range(3):
        d = position[None] - position[:, None]
        weight = np.sum(d**2, axis=-1)
        np.fill_diagonal(weight, 1)
        weight **= -1.5
        velocity += 0.01 * np.einsum("ij,j,ijk->ik", weight, mass, d)
        position += 0.1 * velocity
    return np.sum(mass @ velocity**2) + np.sum(position**2)


def fft(signal):
    n = signal.size
    a = np.array(signal.ravel(), dtype=complex)
    for i in range(n):
        j = int(f"{i:0{n.bit_length() - 1}b}"[::-1], 2)
        if i < j:
            a[i], a[j] = a[j], a[i]
    size = 2
    while size <= n:
        twiddle = np.exp(-2j * np.pi * np.arange(size // 2) / size)
        for block in a.reshape(-1, size):
            even, odd = block[: size // 2].copy(), twiddle * block[size // 2 :]
            block[: size // 2], block[size // 2 :] = even + odd, even - odd
        size *= 2
    return np.sum(np.abs(a) * np.arange(n))


def sparse_product(numbers):
    values, x = numbers[:2].ravel(), numbers[2]
    starts, columns = np.array([0, 2, 2, 5, 8]), np.array([0, 3, 0, 1, 2, 1, 2, 3])
    for _ in range(2):
        y = np.empty(len(starts) - 1, x.dtype)
        for i in range(len(y)):
            row = slice(starts[i], starts[i + 1])
            y[i] = values[row] @ x[columns[row]]
        x = y
    return np.sum(x**2)


def histogram(particles):
    x, weight = np.abs(particles[0]) * 3.3, particles[1]
    cell, density = np.floor(x).astype(int) % 4, np.zeros(5)
    np.add.at(density, cell, weight * (1 - x % 1))
    for i, share in zip(cell, weight * (x % 1), strict=True):
        density[i + 1] += share
    counts, _ = np.histogram(x, bins=3, range=(0, 9), weights=weight)
    return np.sum(density**2) + np.sum(counts**2)


def runge_kutta(p):
    def slope(y):
        return np.array([p[0, 0] * y[0] - y[0] * y[1], y[0] * y[1] - p[1, 0] * y[1]])

    path = np.full((6, 2), p[2, 0])
    for t in range(5):
        y = path[t]
        path[t + 1] = y + 0.1 * slope(y + 0.05 * slope(y))
    return np.sum(np.r_[path[0], 1, path[-1, 0]] ** 2) + np.c_[path, path[:, 0]].std()


def shortest_paths(weights):
    d = np.exp(weights)
    for k in range(len(d)):
        np.minimum(d, np.add.outer(d[:, k], d[k]), out=d)
    d[d > 2] = 2
    return d.sum()


BRANCH_ON_VALUES = (lu, histogram)
OTHERS = (
    *(cholesky, gram_schmidt, gauss_seidel, thomas, fdtd, cavity, n_body, fft, sparse_product),
    *(runge_kutta, shortest_paths),
)
