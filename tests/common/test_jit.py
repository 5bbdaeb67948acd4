"""Numba's cache only saves time: no fault in it changes an answer."""

import errno
import runpy

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

SOURCE = """
from daskgp._common.jit import compiled

@compiled()
def add(x):
    return x + {}
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Return a function that defines ``add`` anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "loop.py"

    def define(term=None):
        if term is not None:
            path.write_text(SOURCE.format(term))
        return runpy.run_path(str(path), run_name=__name__)["add"]

    return define


@pytest.mark.parametrize("step", ["_save_index", "_save_data"])
def test_a_full_disk_neither_crashes_nor_revives_old_code(define, monkeypatch, step):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert define(1)(1) == 2
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, step, full)
        assert define(1000)(1) == 1001
    assert define()(1) == 1001


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("length", [0, 40])
def test_a_truncated_file_is_replaced(define, tmp_path, suffix, length):
    assert define(1)(1) == 2
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:length])
    assert define()(1) == 2
    cached = define()
    assert cached(1) == 2
    assert cached.stats.cache_hits
