"""Finding a usable card, and seeding several."""

import pytest

import dezero
from dezero import cuda


def test_a_driver_without_the_toolkit_leaves_the_gpu_unused(stand_in, monkeypatch):
    class BareWheel:
        def is_available(self):
            return True

        def __getattr__(self, library):
            raise ImportError(f"lib{library}.so: cannot open shared object file")

    monkeypatch.setattr(stand_in, "cuda", BareWheel())
    with pytest.warns(UserWarning, match=r"libcublas.*pip install 'cupy-cuda12x\[ctk\]'"):
        assert not cuda.gpu_enable
        dezero.seed(0)


def test_one_seed_reaches_every_card(stand_in):
    def draws(seed):
        dezero.seed(seed)
        for card in (1, 0):
            stand_in.random._source.card = card
            yield stand_in.random.random_sample(3).tolist()

    first = list(draws(5))
    assert first == list(draws(5))
    assert all(a != b for a, b in zip(first, draws(6), strict=True))
