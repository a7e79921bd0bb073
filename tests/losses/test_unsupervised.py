import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import shifted_pairs
from tests.support.external import external
from tf_flowops import data, geometry, losses, metrics

VECTORS = Path(__file__).parents[1] / "support/vectors" / "unflow_losses"
UPSTREAM_NAMES = {
    "photometric": "photo",
    "census": "ternary",
    "gradient": "grad",
    "smoothness_1": "smooth_1st",
    "smoothness_2": "smooth_2nd",
    "consistency": "fb",
    "occlusion": "occ",
    "symmetry": "sym",
}
RNG = np.random.default_rng(0)
FRAMES = tuple(RNG.random((2, 1, 32, 48, 3), np.float32))


def flows(*scales):
    return [RNG.normal(0, 0.3, (1, 32 // s, 48 // s, 2)).astype(np.float32) for s in scales]


@pytest.mark.parametrize("name", ["plain", "fb", "fb_border_mask", "disocc"])
def test_terms_gradients_and_masks_match_unflow(name, device):
    case = dict(np.load(VECTORS / f"{name}.npz"))
    params = json.loads(str(case["params"]))
    both = {way: tf.constant(case[f"flow_{way}"]) for way in ("fw", "bw")}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(both)
        terms = losses.unflow_terms(
            case["im1"],
            case["im2"],
            *both.values(),
            occlusion=params["mask_occlusion"] or None,
            border_mask=case.get("border_mask"),
            census_radius=params["max_distance"],
        )
    for term, upstream in UPSTREAM_NAMES.items():
        assert terms[term].numpy() == pytest.approx(case[f"loss_{upstream}"], rel=2e-5, abs=2e-5)
        for way, got in tape.gradient(terms[term], both).items():
            if (want := case.get(f"grad_{upstream}_flow_{way}")) is None:
                assert got is None
            else:
                np.testing.assert_allclose(got, want, rtol=0, atol=5e-4 * abs(want).max())
    for way, other in ("fw", "bw"), ("bw", "fw"):
        occluded = geometry.occluded_by_consistency(both[way], both[other], warp_threshold=False)
        np.testing.assert_array_equal(occluded, case[f"occlusion_{way}"][..., 0])
        np.testing.assert_array_equal(geometry.in_frame(both[way]), case[f"outgoing_{way}"][..., 0])


def test_no_term_uses_an_op_that_a_gpu_rounds_to_tf32():
    trace = tf.function(losses.unflow_terms, autograph=False).get_concrete_function
    ops = {op.type for op in trace(*FRAMES, *flows(1, 1)).graph.get_operations()}
    assert "Pow" in ops
    assert not [op for op in ops if any(part in op for part in ("Conv", "MatMul", "Einsum"))]


def test_the_loss_weighs_levels_and_iterations_as_documented():
    forward, backward, border = flows(4, 2, 2), flows(4, 2, 2), np.zeros((1, 32, 48, 1))
    border[:, 4:-4, 4:-4] = 1
    expected = 0
    for weight, radius, *pair in zip(
        (4.35, 0.8 * 12.7, 12.7), (2, 3, 3), forward, backward, strict=True
    ):
        *frames, mask = (tf.image.resize(x, pair[0].shape[1:3], "area") for x in (*FRAMES, border))
        terms = losses.unflow_terms(*frames, *pair, border_mask=mask, census_radius=radius)
        expected += weight * (terms["census"] + 3 * terms["smoothness_2"])
    np.testing.assert_allclose(losses.Unsupervised()(FRAMES, (forward, backward)), expected, 1e-5)


def test_a_restored_loss_agrees_under_xla_at_unknown_sizes():
    terms = {"census": 1, "edge_aware_1": 2, "consistency": 0.2}
    loss = losses.Unsupervised(terms, occlusion="disocc", border=None, census_radii=(1, 2))
    restored = keras.losses.deserialize(json.loads(json.dumps(keras.losses.serialize(loss))))

    def evaluate(frames, predictions, loss=restored):
        with tf.GradientTape() as tape:
            tape.watch(predictions)
            value = loss(frames, predictions)
        return tf.nest.flatten([value, tape.gradient(value, predictions)])

    inputs = tf.nest.map_structure(tf.constant, (FRAMES, (flows(4, 2), flows(4, 2))))
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * 3 + [x.shape[-1]]), inputs)
    compiled = tf.function(evaluate, input_signature=specs, jit_compile=True, autograph=False)
    for got, want in zip(compiled(*inputs), evaluate(*inputs, loss), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=5e-4 * np.abs(want).max())


@pytest.mark.parametrize("order", [1, 2])
def test_edge_aware_smoothness_forgives_a_step_at_an_edge_of_the_image(order):
    step = np.zeros((1, 6, 8, 1), np.float32)
    step[:, :, 4:] = 1
    flow = step * [5, 5]
    floor = losses.edge_aware_smoothness(0 * flow, 0 * step, order=order)
    assert losses.edge_aware_smoothness(flow, step, order=order) <= floor
    unforgiven = losses.edge_aware_smoothness(flow, 0 * step, order=order)
    assert float(unforgiven - floor) == pytest.approx(order * (25**0.45 - 1e-6**0.45) / 8, 1e-4)


@pytest.mark.parametrize("term", [losses.photometric, losses.census, losses.gradient])
def test_masks_of_every_kind_agree_and_may_hide_everything(term):
    mask = RNG.random((1, 32, 48)) < 0.5
    assert term(*FRAMES, mask) == term(*FRAMES, mask[..., None] * np.uint8(255)) < term(*FRAMES)
    assert term(*FRAMES, 0 * mask) == 0


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (7, 1)])
def test_tiny_maps_give_finite_terms(size):
    frame, flow = np.ones((1, *size, 3)), np.ones((1, *size, 2))
    assert np.isfinite(list(losses.unflow_terms(frame, frame, flow, flow).values())).all()


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match=r"terms must be some of .*ternary"):
        losses.Unsupervised({"ternary": 1})
    with pytest.raises(ValueError, match="occlusion must be"):
        losses.Unsupervised(occlusion=True)
    with pytest.raises(ValueError, match="is called as"):
        losses.Unsupervised()(FRAMES[0], flows(1))
    with pytest.raises(TypeError, match=r"first must hold floats, got uint8"):
        losses.census(FRAMES[0].astype(np.uint8), FRAMES[1])


def test_training_on_the_loss_alone_lowers_the_true_error_of_a_real_pair():
    venus = data.layouts.middlebury(external("data/middlebury"))[-1]
    frames, true, _ = venus.read()
    frames = [geometry.resize_image(frame[None], (64, 70)) for frame in frames]
    grids = [keras.Variable(np.zeros((1, 8, 9, 2), np.float32)) for _ in range(2)]
    loss, optimizer = losses.Unsupervised(occlusion="fb"), keras.optimizers.Adam(0.005)

    def error():
        return metrics.end_point_error(true, geometry.resize_flow(grids[0].value[0], (380, 420)))

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            value = loss(frames, [geometry.resize_flow(grid.value, (64, 70)) for grid in grids])
        optimizer.apply(tape.gradient(value, grids), grids)

    before = error()
    optimizer.build(grids)
    for _ in range(60):
        step()
    assert error() < before / 2


@pytest.mark.parametrize("occlusion", ["fb", "disocc"])
def test_hiding_every_pixel_does_not_pay_by_default(occlusion):
    frames, true, _ = shifted_pairs(32, 48)
    loss = losses.Unsupervised(occlusion=occlusion)
    assert loss(frames, (true + 99, true + 99)) > 2 * loss(frames, (true, -true))
