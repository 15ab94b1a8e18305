import math

import numpy as np
import pytest

from dezero import Dataset, datasets
from tests.helpers import close


@pytest.mark.parametrize(("train", "seed"), [(True, 1984), (False, 2020)])
def test_spiral_draws_point_by_point_from_the_global_generator(train, seed):
    twin, points = np.random.RandomState(seed), []
    for arm, step in np.ndindex(3, 100):
        r = step / 100
        angle = 4 * arm + 4 * r + 0.2 * twin.randn()
        points.append((r * math.sin(angle), r * math.cos(angle)))
    order, spiral = twin.permutation(300), datasets.Spiral(train)
    np.testing.assert_array_equal(spiral.data, np.float32(points)[order], strict=True)
    close(spiral.label, order // 100)
    assert np.random.rand() == twin.rand()


def test_spiral_starts_with_the_point_that_the_book_prints():
    x, t = datasets.Spiral()[0]
    close(x, [-0.13981389, -0.00721657])
    assert t == 1


def test_sin_curve():
    x = np.linspace(0, 2 * np.pi, 1000)[:, None]
    train, test = datasets.SinCurve(), datasets.SinCurve(train=False)
    assert 0.04 < abs(train.data - np.sin(x[:-1])).max() <= 0.05
    close(train.label[:-1], train.data[1:])
    close(test.label, np.cos(x[1:]))


def test_dataset_mistakes():
    dataset = Dataset()
    with pytest.raises(ValueError, match="no data"):
        len(dataset)
    dataset.data = [1, 2]
    with pytest.raises(TypeError):
        dataset[0.5]
