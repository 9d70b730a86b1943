import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookalike import LookalikeError, hinge_loss, softmax_loss

both = pytest.mark.parametrize("loss", [hinge_loss, softmax_loss])


def test_the_lectures_examples():
    cat_car_frog = [[3.2, 5.1, -1.7], [1.3, 4.9, 2.0], [2.2, 2.5, -3.1]]
    assert hinge_loss(cat_car_frog, [0, 1, 2])[0] == pytest.approx((2.9 + 0 + 12.9) / 3)
    assert softmax_loss(cat_car_frog[:1], [0])[0] == pytest.approx(2.04, abs=0.005)


def test_equal_scores_give_the_sanity_check_values():
    assert hinge_loss(np.zeros((4, 10)), [0, 1, 2, 3])[0] == 9
    assert softmax_loss(np.zeros((4, 10)), [0, 1, 2, 3])[0] == pytest.approx(np.log(10))


def test_large_scores_give_a_finite_softmax_loss():
    loss, gradient = softmax_loss([[1000, 0]], [1])
    assert loss == 1000
    assert gradient.tolist() == [[1, -1]]


@both
@given(st.integers(1, 6), st.integers(2, 5), st.integers(0, 1000))
def test_gradients_match_finite_differences(loss, n, classes, seed):
    rng = np.random.default_rng(seed)
    scores, y = 2 * rng.normal(size=(n, classes)), rng.integers(0, classes, n)
    numeric = np.zeros_like(scores)
    for index in np.ndindex(scores.shape):
        nudge = np.zeros_like(scores)
        nudge[index] = 1e-6
        numeric[index] = (loss(scores + nudge, y)[0] - loss(scores - nudge, y)[0]) / 2e-6
    np.testing.assert_allclose(loss(scores, y)[1], numeric, atol=1e-7)


@both
@pytest.mark.parametrize(
    ("scores", "y", "message"),
    [
        ([1.0, 2.0], [0], "shape"),
        ([[1.0, 2.0]], [0, 1], "shape"),
        ([[1.0, 2.0]], [2], "from 0 to 1"),
        ([[1.0, 2.0]], [-1], "from 0 to 1"),
        ([[1.0, 2.0], [np.nan, 0]], [0, 0], "Row 1"),
    ],
)
def test_bad_input_is_named(loss, scores, y, message):
    with pytest.raises(LookalikeError, match=message):
        loss(scores, y)
