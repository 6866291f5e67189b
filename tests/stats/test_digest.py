"""Summaries of long logs."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.rig import write_rows
from tfrl.stats import digest
from tfrl.stats.digest import Digest

pytestmark = pytest.mark.quick


def small_digest(folder):
    return Digest(folder / ".digest_log.npz", lambda: [folder / "log"], bins=8)


def test_a_digest_read_in_pieces_equals_the_whole_log(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "_CHUNK_BYTES", 200)
    monkeypatch.setattr(digest, "_WORTH_CACHING_BYTES", 1)
    for seed in range(5):
        generator = np.random.default_rng(seed)
        steps, values = np.cumsum(generator.integers(0, 40, 60)), generator.normal(0, 5, 60)
        given = [{"global_step": int(s), "x": v} for s, v in zip(steps, values, strict=True)]
        text = "".join(json.dumps(row) + "\n" for row in given)
        for end in (*np.sort(generator.integers(len(text), size=4)), len(text)):
            (tmp_path / "log").write_text(text[:end])
            found = small_digest(tmp_path).refresh()
            found.save()
        places = steps // next(2**k for k in range(20) if steps[-1] < 8 * 2**k)
        groups = [values[places == place] for place in np.unique(places)]
        expected = [[f(each) for each in groups] for f in (np.mean, np.std, min, max, len)]
        assert_allclose(found.series("x")[1:], expected, atol=1e-6)
        assert found.last == given[-1]


def test_a_cache_spares_the_reading_and_a_damaged_one_is_ignored(tmp_path, monkeypatch):
    write_rows(tmp_path / "log", [{"global_step": n, "x": n} for n in range(50_000)])
    small_digest(tmp_path).refresh().save()
    with monkeypatch.context() as patch:
        patch.setattr(digest, "_rows", None)
        assert small_digest(tmp_path).refresh().series("x").rows.sum() == 50_000
    (tmp_path / ".digest_log.npz").write_bytes(b"PK torn")
    assert small_digest(tmp_path).refresh().series("x").high.max() == 49_999


def test_a_digest_skips_what_is_not_a_number(tmp_path):
    lines = ['{"global_step":1,"x":2,"y":"a"}', '{"global_st', "[]", '{"x":5}', "", "\xff"]
    lines += ['{"global_step":-1,"x":9}', '{"global_step":2,"x":null,"y":[1]}']
    (tmp_path / "log").write_bytes("\r\n".join([*lines, ""]).encode("latin-1"))
    found = small_digest(tmp_path).refresh()
    assert found.series("x").mean.tolist() == [2] and found.fields == ["global_step", "x"]
