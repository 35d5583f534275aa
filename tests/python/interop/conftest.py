import gc
import sys

import pytest

import stand_ins
from libraries import load
from support import ON_SIMULATOR


def library(name, monkeypatch):
    """The real library on a GPU, and its stand-in on the simulator."""
    if not ON_SIMULATOR:
        return load(name)
    stand_in = getattr(stand_ins, name)
    monkeypatch.setitem(sys.modules, name, stand_in)
    monkeypatch.setitem(sys.modules, f"{name}.cuda", stand_in)
    return stand_in


@pytest.fixture
def keep_collections_quick():
    """These libraries leave millions of objects, which every later collection would walk."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def torch(monkeypatch, keep_collections_quick):
    return library("torch", monkeypatch)


@pytest.fixture
def cupy(monkeypatch, keep_collections_quick):
    return library("cupy", monkeypatch)
