import numpy as np
import pytest

import cmbstat
from cmbstat import Comparison, Dataset, Group, InputError
from cmbstat.numerics.correlation import CorrelationTable
from problems import small_maps


def test_members_with_one_name_are_told_apart():
    one, other = (Dataset.from_arrays(np.ones(3), sigma=1, name=name) for name in "xy")
    assert [member.name for member in Group([one, other, one]).datasets] == ["x #1", "y", "x #3"]
    pair = Comparison.from_signal(one, one, np.ones((6, 6)))
    assert "for x #1 and x #2" in cmbstat.run("beta", pair).summary()


def test_a_misspelt_option_is_named_with_the_nearest_right_one():
    a, b = small_maps(2).datasets
    with pytest.raises(InputError, match=r"'shared_nois'\. Did you mean 'shared_noise'"):
        Comparison(a, b, shared_nois=None)
    with pytest.raises(InputError, match=r"'l_max'\. Did you mean 'lmax'"):
        Group([a, b], l_max=5)
    with pytest.raises(InputError, match=r"'memry'\. Did you mean 'memory'"):
        Comparison.from_signal(a, b, np.eye(a.size + b.size), memry="1GB")


def test_a_comparison_and_its_parts_make_each_correlation_table_once(monkeypatch):
    known, made, make = small_maps(), [], CorrelationTable.__init__
    monkeypatch.setattr(CorrelationTable, "__init__", lambda *given: made.append(make(*given)))
    for count in (3, 6):  # a, b and between them; and a new Comparison starts afresh
        cmbstat.run("subsets", Comparison(*known.datasets, known.theory), by="lat", simulations=0)
        assert len(made) == count
