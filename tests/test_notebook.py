"""What people do in a notebook: slice, sample, tabulate, mistype, and pass tensors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lookalike as lk
from lookalike.data import TEST
from tests.support import blobs, picture

QUICK = {"classifier": "ridge", "save": False}


def test_a_data_set_is_sliced_as_an_array_is():
    X, y = blobs()
    data = lk.load_dataset(X, y)
    for rows in (slice(5, 50, 2), [7, 3], y == 1):
        np.testing.assert_array_equal(data[rows].samples.array, X[rows])
        np.testing.assert_array_equal(data[rows].labels, y[rows])
    with pytest.raises(TypeError, match="slice"):
        data[3]


def test_samples_are_nested_and_keep_the_test():
    X, y = blobs(100)
    y[:80][y[:80] == 2] = [2] * 3 + [0] * 23
    data = lk.load_dataset(X[:80], y[:80], test=(X[80:], y[80:]))
    few, more, other = data.sample(2), data.sample(5), data.sample(5, seed=1)
    assert np.bincount(more.labels[more.splits != TEST]).tolist() == [5, 5, 3]
    assert set(few.names) < set(more.names) != set(other.names)
    assert (few.splits == TEST).sum() == 20
    with pytest.raises(lk.LookalikeError, match="from 1 up"):
        data.sample(0)


def test_a_few_shot_study_goes_into_a_data_frame():
    whole = lk.train(*blobs(300, spread=2), **QUICK)
    training, test = whole.training_set, whole.test_set
    runs = [lk.train(training.sample(n), test=test, **QUICK) for n in (1, 30)]
    frame = pd.DataFrame(each.summary() for each in runs)
    assert frame["train"].tolist() == [3, 90] and frame["test"].tolist() == [60, 60]
    assert frame["accuracy"].tolist() == [each.test.accuracy for each in runs]
    assert {each.test_fingerprint for each in runs} == {whole.test_fingerprint}
    table = pd.DataFrame(whole.table())
    assert table[table.chosen].validation.item() == whole.chosen.validation_accuracy


def test_own_embeddings_meet_the_same_test_as_built_in_features():
    rng, y = np.random.default_rng(0), np.array(["a", "b", "c"] * 40)
    images = np.array([picture(row % 3, rng) for row in range(120)])
    whole = lk.train(images, y, features="pixels", **QUICK)
    training, test = whole.training_set, whole.test_set
    np.testing.assert_array_equal(list(test.images()), images[whole.test.rows])
    np.testing.assert_array_equal(test.targets, y[whole.test.rows])

    X, Q = ([np.asarray(x)[-1, :, 0] for x in each.images()] for each in (training, test))
    own = lk.train(np.array(X), training.targets, test=(np.array(Q), test.targets), **QUICK)
    backwards = lk.train(training, test=test[::-1], features="pixels", **QUICK)
    comparison = lk.compare({"pixels": whole, "<mine>": own})
    assert comparison.accuracies == [whole.test.accuracy, own.test.accuracy]
    assert "&lt;mine&gt; is worse than pixels" in comparison._repr_html_()
    assert lk.compare([whole, backwards]).differences[0].value == 0
    with pytest.raises(lk.LookalikeError, match="other tests"):
        lk.compare([own, backwards])


def test_two_encoders_of_one_length_are_not_compared_on_the_vectors_of_one():
    X, y = blobs(600, length=32)
    turned = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0]
    runs = [lk.train(each[:300], y[:300], **QUICK) for each in (X, turned)]
    with pytest.raises(lk.LookalikeError, match="another encoder"):
        lk.compare(runs, X[300:], y[300:])


def test_a_test_that_was_trained_on_is_not_silent():
    X, y = blobs(300, spread=6)
    for count, message in ((300, "100 of the 100 tested"), (250, "without them it is")):
        with pytest.warns(lk.LookalikeWarning, match=message):
            result = lk.train(
                X[:count], y[:count], test=(X[200:], y[200:]), classifier="knn", k=1, save=False
            )
        assert result.summary()["leaked"] == count - 200 and "leaked" in repr(result.test)


def test_one_shot_says_that_nothing_was_chosen():
    X, y = blobs()
    with pytest.warns(lk.LookalikeWarning, match="default one"):
        lk.train(X[:3], y[:3], test=(X[3:], y[3:]), save=False)


def test_a_result_shows_as_a_table_in_which_names_stay_text():
    result = lk.train(replace(lk.load_dataset(*blobs()), name="<b>"), **QUICK)
    shown = result._repr_html_()
    assert f"<td>{result.test.accuracy:.1%}</td>" in shown and "<td>&lt;b&gt;</td>" in shown


@pytest.mark.parametrize(
    "name", ["train", "inspect", "embed", "add", "evaluate", "stress", "compare", "Labeller"]
)
def test_a_mistyped_keyword_is_blamed_on_the_function_that_was_called(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) .* 'exlude'. Did you mean 'exclude'"):
        getattr(lk, name)("nothing", "nowhere", exlude="*.png")


def test_tensors_in_bfloat16_are_read_as_their_values():
    torch = pytest.importorskip("torch")
    (X, y), rng = blobs(), np.random.default_rng(0)
    images = np.stack([picture(label, rng, 80) for label in y[:30]]).transpose(0, 3, 1, 2) / 255
    ways = [
        (X, lambda x: lk.train(x, y, **QUICK).model.predict_proba(list(x))),
        (X, lambda x: lk.KNNClassifier().fit(x, y).predict_proba(x)),
        (X, lambda x: lk.LinearClassifier().fit(x, y).predict_proba(x)),
        (X, lambda x: lk.NeighborIndex(x).search(x)[0]),
        (X, lambda x: lk.hinge_loss(x, y)[1]),
        (images, lambda x: lk.Embedder("hog").fit_transform(list(x))),
        (images, lambda x: lk.load_dataset(list(zip(x, y, strict=False))).samples.hashes),
    ]
    for values, way in ways:
        tensor = torch.tensor(values, requires_grad=True).bfloat16()
        np.testing.assert_array_equal(way(tensor), way(tensor.detach().float().numpy()))
