"""Differentiate through a type of your own, with one pullback for each of its operations.

A Field is a real number at each site of a lattice. S(t) = tr(Field(exp t) · Field(cos t) + 10)
has the derivative (cos t − sin t) exp t, which is checked against finite differences.
"""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np

import dezero


@dataclass
class Field:
    values: Any

    def __mul__(self, other):
        return product(self, other)

    def __add__(self, number):
        return shift(self, number)


# A rule gets raw values. The cotangent of a Field is a Field, and so is its gradient.
@dezero.custom_vjp
def product(a, b):
    def pullback(g):
        return Field(g.values * b.values), Field(g.values * a.values)

    return Field(a.values * b.values), pullback


@dezero.custom_vjp
def shift(a, number):
    return Field(a.values + number), lambda g: (g, np.sum(g.values))


@dezero.custom_vjp
def trace(a):
    return np.sum(a.values), lambda g: (Field(g * np.ones_like(a.values)),)


def action(t):
    return trace(Field(np.exp(t)) * Field(np.cos(t)) + 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the same: it is always quick")
    parser.parse_args()

    t, step = 0.4, 1e-6
    print(f"dS/dt at {t}")
    print(f"  by the pullbacks    {dezero.grad(action)(t):.9f}")
    print(f"  finite differences  {(action(t + step) - action(t - step)) / (2 * step):.9f}")
    print(f"  exact               {(np.cos(t) - np.sin(t)) * np.exp(t):.9f}")

    y, pullback = dezero.vjp(lambda x: np.sqrt(1.2 + np.sin(x)), 3.0)
    print(f"sqrt(1.2 + sin x) at 3 is {y:.9f}, with derivative {pullback(1.0)[0]:.9f}")


if __name__ == "__main__":
    main()
