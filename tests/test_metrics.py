import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_flowops import metrics


@pytest.mark.parametrize("shape", [(4, 5, 2), (3, 4, 5, 2)])
def test_an_error_of_3_4_is_5(shape):
    assert metrics.end_point_error(np.ones(shape), np.ones(shape) + np.array([3, 4])) == 5


@pytest.mark.parametrize(
    "valid", [[[True, False]], [[1.0, 0.0]], np.uint8([[255, 0]]), [[[1], [0]]]]
)
def test_masks_of_every_kind_agree(valid):
    assert metrics.end_point_error([[[0, 0], [9, 9]]], [[[3, 4], [np.nan, 0]]], valid) == 5


def test_unknown_labels_need_no_mask():
    true = [[[0, 0], [np.nan, 0], [0, np.inf], [1e10, 1e10]]]
    assert metrics.end_point_error(true, np.full((1, 4, 2), [3, 4])) == 5
    assert metrics.end_point_error(true, np.ones((1, 4, 2)), np.zeros((1, 4))) == 0


@pytest.mark.parametrize(
    ("true", "error", "outlier"),
    [(10, 3, 0), (10, 3.1, 1), (100, 4.9, 0), (100, 5.1, 1), (0, 2, 0), (0, np.nan, 1)],
)
def test_an_outlier_exceeds_both_limits(true, error, outlier):
    assert metrics.outlier_rate([[[true, 0]]], [[[true, error]]]) == outlier


def test_inlier_rates():
    predicted = [[[0.5, 0], [2, 0], [0, 4], [np.nan, 0]]]
    rates = [metrics.inlier_rate(np.zeros((1, 4, 2)), predicted, threshold=t) for t in (1, 3, 5)]
    assert rates == [0.25, 0.5, 0.75]


@pytest.mark.parametrize(("average", "expected"), [("pixel", 2), ("image", 3)])
def test_updates_average_by_pixel_or_by_image(average, expected):
    metric, true = metrics.EndPointError(average=average), np.zeros((1, 3, 2))
    metric.update_state(true, true + np.array([1, 0]))
    metric.update_state(true, true + np.array([5, 0]), [[1, 0, 0]])
    metric.update_state(true, true + np.array([9, 0]), [[0, 0, 0]])
    assert metric.result() == expected
    metric.reset_state()
    assert metric.result() == 0


def test_metrics_work_in_a_reloaded_model_under_xla(tmp_path):
    model = keras.Sequential([keras.Input((1, 3, 2)), keras.layers.Identity()])
    scores = [
        metrics.EndPointError(),
        metrics.OutlierRate(),
        metrics.InlierRate(3, average="image"),
    ]
    model.compile(loss="mse", weighted_metrics=scores, jit_compile=True)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    predicted = np.float32([[[[2, 0], [0, 4], [50, 0]]]])
    result = model.evaluate(
        predicted, 0 * predicted, sample_weight=np.array([[[1, 1, 0]]]), return_dict=True, verbose=0
    )
    assert (result["epe"], result["outliers"], result["within_3px"]) == (3, 0.5, 0.5)


def test_mismatched_shapes_are_refused_and_not_broadcast():
    flow = np.zeros((2, 4, 5, 2))
    with pytest.raises(ValueError, match="true and predicted must cover the same pixels"):
        metrics.end_point_error(flow, flow[:1])
    with pytest.raises(ValueError, match=r"valid must have shape \(2, 4, 5\).*got \(2,\)"):
        metrics.end_point_error(flow, flow, [1, 1])
    with pytest.raises(ValueError, match="average must be"):
        metrics.OutlierRate(average="batch")


def test_float_weights_weigh_the_pixels():
    true, predicted, weights = np.zeros((1, 2, 2)), [[[1, 0], [9, 0]]], [[0.3, 0.1]]
    assert metrics.end_point_error(true, predicted, weights).numpy() == pytest.approx(3)
    assert metrics.outlier_rate(true, predicted, weights).numpy() == pytest.approx(0.25)
    for average in ("pixel", "image"):
        score = metrics.EndPointError(average=average)(true, predicted, weights)
        assert score.numpy() == pytest.approx(3)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("batches", [(1, 4, 1), (4, 1, 4), (4, 4, 1)])
def test_unequal_batches_are_refused_where_tracing_cannot_see_them(batches, xla):
    specs = [tf.TensorSpec([None, None, None, 2])] * 2 + [tf.TensorSpec([None] * 3)]
    error = tf.function(metrics.end_point_error, specs, autograph=False, jit_compile=xla)
    true, predicted, valid = (tf.ones([count, 2, 2, 2]) for count in batches)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must_cover_the_same_pixels"):
        error(true, predicted, valid[..., 0])
