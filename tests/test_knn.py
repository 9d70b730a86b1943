import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import lookalike as lk
from lookalike.classifiers.knn import vote
from tests.support import blobs


@parametrize_with_checks([lk.KNNClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_probabilities_match_scikit_learn(metric, weights):
    X, y = blobs(spread=3)
    X, Q = X.astype(float), blobs(40, spread=3, seed=1)[0].astype(float)
    ours = lk.KNNClassifier(7, metric, weights).fit(X, y)
    theirs = KNeighborsClassifier(7, metric=metric, weights=weights).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q), atol=1e-7)


def test_softmax_votes_are_dinos():
    (X, y), (Q, _) = blobs(spread=3), blobs(20, spread=3, seed=1)
    unit = lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)  # noqa: E731
    similarity = unit(Q.astype(float)) @ unit(X.astype(float)).T
    top = np.argsort(-similarity)[:, :20]
    weights = np.exp(np.take_along_axis(similarity, top, 1) / 0.07)
    expected = np.stack([(weights * (y[top] == label)).sum(1) for label in range(3)], 1)
    got = lk.KNNClassifier(20, "cosine", "softmax").fit(X, y).predict_proba(Q)
    np.testing.assert_allclose(got, expected / expected.sum(1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize("near, far", [("zebra", "ant"), ("ant", "zebra"), (7, 2)])
def test_a_tied_vote_goes_to_the_nearest_member(near, far):
    knn = lk.KNNClassifier(2).fit([[1], [9]], [near, far])
    assert knn.predict([[0]])[0] == near
    assert knn.classes_[knn.predict_proba([[0]]).argmax()] == near


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_votes_match_a_count_by_hand(labels):
    most = max(map(labels.count, labels))
    shares = vote(np.ones((1, len(labels))), np.array([labels]), 4)[0]
    assert shares.argmax() == next(label for label in labels if labels.count(label) == most)
    np.testing.assert_allclose(shares, [labels.count(c) / len(labels) for c in range(4)], atol=1e-8)


@pytest.mark.parametrize("weights", ["distance", "softmax"])
def test_an_exact_match_takes_the_whole_vote(weights):
    knn = lk.KNNClassifier(3, weights=weights).fit([[0], [1], [1]], ["a", "b", "b"])
    assert knn.predict_proba([[0]]).tolist() == [[1.0, 0.0]]


def test_a_black_image_under_cosine_gives_finite_probabilities():
    images = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 3), np.uint8)
    images[0] = 0
    knn = lk.KNNClassifier(3, "cosine", "distance").fit(images, [0, 1, 1, 1, 1, 1])
    assert knn.predict_proba(images[:1]).tolist() == [[1.0, 0.0]]


def test_bad_input_names_its_cause():
    X, y = blobs(6)
    with pytest.raises(ValueError, match="7"):
        lk.KNNClassifier(7).fit(X, y).predict(X)
    X[4, 1] = np.nan
    with pytest.raises(ValueError, match="Row 4"):
        lk.KNNClassifier().fit(X, y)


def test_without_queries_each_row_is_left_out_of_its_own_search():
    X, y = blobs(30)
    ours = lk.KNNClassifier(4).fit(X, y).kneighbors(return_distance=False)
    assert (ours == KNeighborsClassifier(4).fit(X, y).kneighbors(return_distance=False)).all()


def test_in_a_pipeline_under_a_parallel_grid_search():
    X, y = blobs()
    grid = {"knnclassifier__n_neighbors": [1, 5], "knnclassifier__metric": ["l1", "l2"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), lk.KNNClassifier()), grid, n_jobs=2)
    assert search.fit(X, y).best_score_ > 0.95
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()
