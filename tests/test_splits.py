import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.selection.plan import Kinship, make_plan
from lookalike.selection.splits import Splitter
from tests.support import blobs


def plan_for(X, y, seed=0, folds=None, validation=None):
    dataset = lk.load_dataset(X, y)
    return make_plan(dataset, Kinship.of(dataset, None, True, Workers()), seed, folds, validation)


def splitter_for(labels, groups):
    keys = np.random.default_rng(0).integers(0, 2**63, len(labels)).astype(np.uint64)
    return Splitter(np.asarray(labels), np.asarray(groups), keys)


def test_a_fifth_of_each_class_tests_and_the_rest_fills_five_even_folds():
    X, _ = blobs(300)
    y = np.repeat([0, 1, 2], [200, 75, 25])
    plan = plan_for(X, y)
    assert np.bincount(y[plan.test]).tolist() == [40, 15, 5]
    for fold in range(5):
        assert np.bincount(y[plan.training][plan.folds == fold]).tolist() == [32, 12, 4]


def test_the_split_follows_content_and_seed_not_order():
    X, y = blobs(200)
    order = np.random.default_rng(1).permutation(200)
    assert set(order[plan_for(X[order], y[order]).test]) == set(plan_for(X, y).test)
    assert len(set(plan_for(X, y, seed=1).test) & set(plan_for(X, y).test)) < 20


def test_adding_a_few_rows_moves_few():
    X, y = blobs(615)
    assert len(set(plan_for(X[:600], y[:600]).test) - set(plan_for(X, y).test)) <= 6


def test_copies_stay_together_even_under_two_labels():
    X, y = blobs(90)
    plan = plan_for(np.concatenate([X, X]), np.concatenate([y, np.roll(y, 1)]))
    side = np.full(180, 99)
    side[plan.training] = plan.folds
    assert (side[:90] == side[90:]).all()
    assert len(plan.duplicates) == 90
    assert 30 <= len(plan.test) <= 42


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 12)), min_size=2, max_size=60))
def test_no_split_cuts_a_group_or_takes_a_whole_class(rows):
    labels, groups = np.array(rows).T
    splitter = splitter_for(labels, groups)
    held, folds = splitter.hold_out(len(rows) / 5, every_class=True), splitter.folds(5)
    for mask in (held, *(folds == fold for fold in range(folds.max() + 1))):
        assert not set(groups[mask]) & set(groups[~mask])
        assert set(labels[~mask]) == set(labels)
    assert set(folds) - {-1} == set(range(folds.max() + 1))


def test_patients_who_each_have_every_class_are_still_split():
    splitter = splitter_for(np.tile(np.arange(10), 10), np.repeat(np.arange(10), 10))
    assert splitter.hold_out(20, every_class=True).sum() == 20
    assert np.bincount(splitter.folds(5)).tolist() == [20] * 5


def test_large_sets_get_one_validation_split_and_a_bounded_test():
    plan = plan_for(*blobs(60_000, length=2))
    assert len(plan.test) == 10_000
    assert np.unique(plan.folds, return_counts=True)[1].tolist() == [45_000, 5_000]


def test_validation_by_count_and_by_position():
    X, y = blobs(100)
    assert (plan_for(X, y, validation=17).folds == 0).sum() == 17
    assert np.flatnonzero(plan_for(X, y, validation="first:9").folds == 0).tolist() == [*range(9)]
    with pytest.raises(lk.LookalikeError, match="sorted by class"):
        plan_for(X, np.sort(y), validation="first:40")
    with pytest.raises(lk.LookalikeError, match="--validation"):
        plan_for(X, y, validation=80)
