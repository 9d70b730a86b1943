import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import lookalike as lk
from tests.support import blobs, write_folders

pytestmark = pytest.mark.filterwarnings("ignore::lookalike.LookalikeWarning")


def train(*data, **options):
    return lk.train(*data, save=False, **options)


def given_splits(path, train, test):
    np.savez(path, x_train=train[0], y_train=train[1], x_test=test[0], y_test=test[1])
    return path


def test_shuffling_the_test_labels_changes_nothing_that_is_chosen(tmp_path):
    training, (Q, answers) = blobs(150, spread=3), blobs(60, spread=3, seed=1)
    shuffled = np.random.default_rng(0).permutation(answers)
    true, false = (
        train(given_splits(tmp_path / f"{number}.npz", training, (Q, labels)))
        for number, labels in enumerate([answers, shuffled])
    )
    assert (true.candidates, true.chosen) == (false.candidates, false.chosen)
    assert true.model.unknown_distance == false.model.unknown_distance
    assert (true.test.probabilities == false.test.probabilities).all()
    assert true.test.accuracy > false.test.accuracy + 0.2


def test_fold_scores_match_scikit_learns_cross_validation():
    X, y = blobs(200, spread=3)
    result = train(X, y, classifier="knn,softmax", weights="distance", metric="l1,l2", C=[0.01, 1])
    rows, folds = result.plan.training, PredefinedSplit(result.plan.folds)
    assert len(result.candidates) == 2 * 7 + 2
    for candidate in result.candidates:
        params = candidate.params
        if candidate.classifier == "knn":
            peer = KNeighborsClassifier(params["k"], weights="distance", metric=params["metric"])
        else:
            peer = LogisticRegression(C=params["C"], tol=1e-8, max_iter=1000)
        expected = cross_val_score(peer, X[rows].astype(float), y[rows], cv=folds)
        slack = 0 if candidate.classifier == "knn" else 1.01 / 30  # tuning stops a little early
        assert candidate.fold_accuracies == pytest.approx(expected, abs=slack + 1e-12)
    best = max(candidate.validation_accuracy for candidate in result.candidates)
    assert result.chosen.validation_accuracy == best


def test_the_winner_is_refitted_on_training_and_validation_rows_only():
    X, y = blobs()
    result = train(X, y, validation=20)
    assert (result.model.rows.vectors == X[result.plan.training]).all()
    assert (len(result.model.rows), result.test.count) == (96, 24)


def test_final_refits_on_the_test_rows_after_scoring_them():
    X, y = blobs(spread=4)
    plain, final = (train(X, y, classifier="knn", k=1, metric="l2", final=f) for f in (False, True))
    assert final.test.accuracy == plain.test.accuracy < 1
    assert (final.model.predict(X) == y).all()


def test_skip_test_keeps_the_test_rows_unseen():
    result = train(*blobs(), classifier="knn", skip_test=True)
    assert result.test is None
    assert len(result.model.rows) == 96


def test_one_candidate_is_not_validated_unless_asked():
    settings = {"classifier": "knn", "k": 1, "metric": "l1"}
    assert [c.validation_accuracy for c in train(*blobs(), **settings).candidates] == [None]
    assert len(train(*blobs(), **settings, folds=4).chosen.fold_accuracies) == 4


def test_a_large_k_is_left_out_of_the_default_grid_and_refused_when_asked_for():
    X, y = blobs(30)
    assert {c.params["k"] for c in train(X, y, classifier="knn").candidates} == {1, 3, 5, 10}
    with pytest.raises(lk.LookalikeError, match="--k 50"):
        train(X, y, k=50)


@pytest.mark.parametrize("each", [2, 3])
def test_a_tiny_set_runs_and_its_interval_shows_how_little_is_known(tmp_path, each):
    result = train(write_folders(tmp_path, each=each))
    low, high = result.test.interval
    assert result.test.count == 2
    assert high - low > 0.6


def test_a_class_with_one_image_is_trained_on_and_named(tmp_path):
    write_folders(write_folders(tmp_path), ["yak"], each=1, seed=1, first_label=2)
    with pytest.warns(lk.LookalikeWarning, match="not evaluated.*yak"):
        result = train(tmp_path, features="pixels", classifier="knn", k=1)
    assert result.model.predict(tmp_path / "yak").tolist() == ["yak"]


def test_a_class_seen_only_in_the_test_split_counts_as_wrong(tmp_path):
    write_folders(tmp_path / "train", ["b", "c"])
    write_folders(tmp_path / "test", ["b", "c", "a"], each=2, seed=1)
    with pytest.warns(lk.LookalikeWarning, match="wrong.*: a"):
        result = train(tmp_path, features="pixels")
    assert result.classes == ["b", "c"]
    assert result.test.accuracy == pytest.approx(4 / 6)


def test_one_class_is_refused(tmp_path):
    with pytest.raises(lk.LookalikeError, match="two classes"):
        train(blobs()[0], np.zeros(120, int))


def test_leaks_in_given_splits_are_listed_with_the_accuracy_without_them(tmp_path):
    (X, y), (Q, answers) = blobs(spread=6), blobs(30, spread=6, seed=1)
    leaky = np.concatenate([X[:10], Q]), np.concatenate([y[:10], answers])
    settings = {"classifier": "knn", "k": 1, "metric": "l2"}
    result = train(given_splits(tmp_path / "leaky.npz", (X, y), leaky), **settings)
    clean = train(given_splits(tmp_path / "clean.npz", (X, y), (Q, answers)), **settings)
    assert result.plan.leaks.tolist() == [[120 + row, row] for row in range(10)]
    assert result.test.without_leaks.accuracy == clean.test.accuracy < result.test.accuracy


def test_aiming_at_balanced_accuracy_finds_the_rare_class():
    rng = np.random.default_rng(0)
    y = (np.arange(2000) < 100).astype(int)
    X = rng.normal(size=(2000, 2)) + y[:, None]
    for classifier in ("knn", "softmax"):
        plain, balanced = (
            train(X, y, classifier=classifier, measure=measure).test.score
            for measure in ("accuracy", "balanced")
        )
        assert plain.majority_baseline == 0.95
        assert balanced.balanced_accuracy > plain.balanced_accuracy + 0.1


@pytest.mark.parametrize("classifier", ["knn", "svm", "softmax"])
def test_probabilities_are_calibrated(classifier):
    result = train(*blobs(1500, 5, spread=3), classifier=classifier)
    assert (
        lk.evaluate(result.model, *blobs(5000, 5, spread=3, seed=1)).score.calibration_error < 0.05
    )


@pytest.mark.parametrize("validation", [None, 50])
def test_flipped_labels_lead_the_suspects(validation):
    X, y = blobs(300)
    y[:12] = (y[:12] + 1) % 3
    result = train(X, y, validation=validation)
    flipped = {row for row in result.plan.training.tolist() if row < 12}
    assert {suspect.row for suspect in result.suspects[: len(flipped)]} == flipped
    assert result.checked_labels == 240


def test_far_inputs_are_unknown_and_still_get_a_label():
    model = train(*blobs(1250), classifier="softmax").model
    Q = blobs(3000, seed=1)[0]
    assert np.mean([each.unknown for each in model.classify(Q)]) < 0.08
    assert all(each.unknown and each.label in (0, 1, 2) for each in model.classify(Q * 0.1 - 30))


def test_evaluate_on_the_training_folder_scores_no_fitted_image(tmp_path):
    result = train(write_folders(tmp_path, each=15), features="pixels")
    evaluation = lk.evaluate(result.model, tmp_path)
    assert evaluation.rows.tolist() == result.plan.test.tolist()
    assert (evaluation.left_out, evaluation.accuracy) == (24, result.test.accuracy)
    with pytest.raises(lk.LookalikeError, match="fitted on all 30"):
        lk.evaluate(train(tmp_path, features="pixels", final=True).model, tmp_path)


def test_a_model_takes_paths_pictures_and_arrays_alike(tmp_path):
    model = train(write_folders(tmp_path), features="pixels").model
    path = tmp_path / "dogs" / "0-3.png"
    expected = model.predict_proba(path)
    array = lk.read_image(path)
    for form in (str(path), [path], Image.open(path), array, array[None], [array]):
        assert (model.predict_proba(form) == expected).all()
    assert model.predict(path).tolist() == ["dogs"]


def test_plainly_losing_features_get_only_a_first_look():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    rows, columns = np.mgrid[:16, :16]
    phase = rng.uniform(0, 6.3, (400, 1, 1))
    stripes = np.sin(
        np.where(y[:, None, None], rows, columns) * rng.uniform(1, 2, phase.shape) + phase
    )
    images = rng.uniform(20, 230, (400, 1, 1, 3)) + 3 * stripes[..., None]  # faint, on any colour
    result = train(images.astype(np.uint8), y, classifier="knn", metric="l1,l2")
    metrics = {(c.features, c.params["metric"]) for c in result.candidates}
    assert result.chosen.features == "hog"
    assert metrics == {("hog", "l1"), ("hog", "l2"), ("pixels", "l2")}


def test_resized_copies_of_photos_never_straddle_a_split(real_data, tmp_path):
    rng = np.random.default_rng(0)
    shutil.copytree(real_data("flowers"), tmp_path, dirs_exist_ok=True)
    for path in rng.choice(sorted(tmp_path.rglob("*.jpg")), 30, replace=False):
        copy = Image.open(path).reduce(2)
        copy.save(path.with_name(f"copy of {path.name}"), quality=50)
    result = train(tmp_path, features="pixels", classifier="knn", k=1, metric="l2")
    side = np.full(330, 99)
    side[result.plan.training] = result.plan.folds
    assert 28 <= len(result.plan.duplicates) <= 32
    assert all(len(set(side[rows])) == 1 for rows in result.plan.duplicates)


def test_evaluate_leaves_out_resized_copies_of_fitted_photos(real_data, tmp_path):
    result = train(real_data("flowers"), features="pixels", classifier="knn", k=1, metric="l2")
    for name in result.dataset.names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.open(real_data("flowers") / name).reduce(2).save(tmp_path / name)
    scored = set(lk.evaluate(result.model, tmp_path).rows)
    assert scored >= set(result.plan.test)
    assert len(scored & set(result.plan.training)) <= 240 * 2 / 30  # 28 in 30 must be found


def test_rows_of_one_group_stay_on_one_side(tmp_path):
    X, y = blobs(200, classes=2)
    groups = np.arange(200) // 5
    np.savez(tmp_path / "grouped.npz", x=X, y=y, groups=groups)
    plan = train(tmp_path / "grouped.npz", classifier="knn").plan
    side = np.full(200, 99)
    side[plan.training] = plan.folds
    assert len(set(zip(groups, side, strict=True))) == 40
    assert len(plan.test) == 40


def test_a_lead_that_chance_explains_goes_to_the_lower_log_loss():
    passed_over = 0
    for seed in range(6):
        result = train(*blobs(200, 4, 20, spread=4), seed=seed)
        lead = max(c.validation_accuracy for c in result.ladder) - result.chosen.validation_accuracy
        assert 0 <= lead < 0.06
        passed_over += lead > 0
    assert passed_over
