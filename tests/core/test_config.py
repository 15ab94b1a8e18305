import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dezero
from dezero import Config, Variable


def records():
    return (Variable(np.array(1.0)) * 2).creator is not None


def test_a_mode_is_restored_after_an_error():
    with pytest.raises(KeyError), dezero.no_grad(), dezero.test_mode():
        assert not records() and not Config.train
        raise KeyError
    assert records() and Config.train


def test_settings_can_be_assigned():
    with dezero.using_config("enable_backprop", True):
        Config.enable_backprop = False
        assert not records()
    assert records()


def test_a_misspelt_setting_is_named():
    with pytest.raises(AttributeError, match="trian"), dezero.using_config("trian", False):
        pass


def test_each_thread_has_its_own_modes():
    with dezero.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(records).result() and not records()


def test_each_task_has_its_own_modes():
    async def task(enabled):
        with dezero.using_config("enable_backprop", enabled):
            await asyncio.sleep(0)
            return records()

    async def both():
        return await asyncio.gather(task(False), task(True))

    assert asyncio.run(both()) == [False, True]
