import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.harness import (
    HALF_TOLERANCES,
    OpSuite,
    assert_all_close,
    assert_close,
    case,
    differentiate,
    normal,
    pairs,
)
from tf_flowops import layers, reference


def deformed(shape, size, filters, offset_groups=1, *, spread=1.5, tensors=5, **options):
    """A case with the first `tensors` of image, offsets, kernel, mask and bias."""
    kernel = normal(*size, shape[3] // options.get("groups", 1), filters, scale=0.3)
    slots = offset_groups * size[0] * size[1]

    def output_shape(offsets):
        return flowops.deform_conv2d(tf.zeros(shape), offsets, kernel, **options).shape[:3]

    with tf.Graph().as_default():
        grid = output_shape(tf.raw_ops.Placeholder(dtype=tf.float32, shape=[None] * 4))
    offsets, mask = normal(*grid, 2 * slots, scale=spread), normal(*grid, slots, seed=1)
    return case(*[normal(*shape), offsets, kernel, mask, normal(filters)][:tensors], **options)


def following(flow, channels, offset_groups):
    """Every tap moves by the flow."""
    example = deformed((*flow.shape[:3], channels), (3, 3), 8, offset_groups, padding="same")
    example.inputs[1] = np.tile(flow, 9 * offset_groups)
    return example


def with_hostile_offsets():
    example = deformed((1, 4, 5, 3), (2, 2), 3, tensors=3)
    values = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 0.0, -1.0, 4.0]
    example.inputs[1].flat[: 3 * len(values) : 3] = values
    return example


@st.composite
def convolutions(draw):
    groups, offset_groups = draw(st.sampled_from([(1, 1), (1, 2), (2, 1), (2, 3), (3, 3)]))
    channels = np.lcm(groups, offset_groups) * draw(st.sampled_from([1, 3, 8, 17]))
    return deformed(
        (draw(st.integers(1, 2)), *draw(pairs(5, 9)), channels),
        draw(pairs(1, 3)),
        groups * draw(st.sampled_from([1, 4, 23])),
        offset_groups,
        spread=draw(st.sampled_from([0, 1, 6])),
        tensors=draw(st.integers(3, 5)),
        strides=draw(pairs(1, 3)),
        dilations=draw(pairs(1, 2)),
        padding=draw(st.sampled_from(["valid", "same", (2, 1), [[0, 0], [0, 3], [1, 0], [0, 0]]])),
        groups=groups,
    )


class TestDeformConv(OpSuite):
    function, reference = flowops.deform_conv2d, reference.deform_conv2d
    batched = (0, 1, 3)
    sweep = convolutions()
    examples = (
        deformed((2, 5, 7, 4), (3, 3), 5, 2, padding="same"),
        deformed((1, 9, 8, 40), (2, 3), 70, 2, groups=2, strides=(2, 1), dilations=(1, 2)),
        following(np.full((1, 6, 11, 2), 0.3, np.float32), channels=8, offset_groups=1),
        with_hostile_offsets(),
    )
    image, offsets, kernel = normal(1, 4, 4, 6), normal(1, 2, 2, 18), normal(3, 3, 6, 4)
    more_small_examples = (examples[-1], case(image, offsets, kernel))
    bad_cases = (
        (case(image[0], offsets, kernel), r"image must .* got \[4, 4, 6\]"),
        (case(image, normal(1, 4, 4, 18), kernel), r"offsets must .* got \[1, 4, 4, 18\]"),
        (case(image, normal(1, 2, 2, 9), kernel), "offsets must have 18 channels for each"),
        (case(image, normal(1, 2, 2, 72), kernel), "4 offset groups .* must divide the image's 6"),
        (case(image, offsets, kernel[:, :, :5]), "image must have 5 channels"),
        (case(image, offsets, kernel, offsets), r"mask must .* got \[1, 2, 2, 18\]"),
        (case(image, offsets, kernel, normal(1, 2, 2, 9), normal(3)), r"bias must .* got \[3\]"),
        (case(image, offsets, kernel, groups=3), "groups must divide the 4 filters"),
        (case(image, offsets, kernel, dilations=2), "the kernel spans 5 pixels"),
    )

    def model(self, example, **layer_arguments):
        image, offsets, kernel, mask, bias = example.inputs
        inputs = [keras.Input(array.shape[1:]) for array in (image, offsets, mask)]
        layer = layers.DeformConv2D(len(bias), 3, **example.options, **layer_arguments)
        model = keras.Model(inputs, layer(inputs))
        layer.set_weights([kernel, bias])
        return model, [image, offsets, mask]

    def test_layer_saves_and_reloads(self, tmp_path):
        model, inputs = self.model(self.examples[0], activation="relu")
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert model.output_shape == (None, 5, 7, 5)
        assert_close(model(inputs), tf.nn.relu(self.expected(self.examples[0])[1][0]))

    test_layer_follows_the_data_format_of_keras = None  # it has weights, and a test of its own

    def test_layer_casts_only_features(self, device):
        model, inputs = self.model(self.examples[0], dtype="mixed_bfloat16")
        assert model.outputs[0].dtype == model(inputs).dtype.name == "bfloat16"
        want = self.expected(self.examples[0], "bfloat16")[1][0]
        assert_close(model(inputs), want, HALF_TOLERANCES["bfloat16"])


@pytest.mark.parametrize("options", [{"strides": 2}, {"dilation_rate": (1, 2)}, {"groups": 2}])
def test_without_offsets_the_layer_is_conv2d(device, options):
    image, options = normal(2, 6, 7, 4), {"padding": "same", "bias_initializer": "ones", **options}
    dense = keras.layers.Conv2D(6, (2, 3), **options)
    with tf.device("/CPU:0"):  # a GPU would round its products to TF32
        want = dense(image)
    inputs = [image, np.zeros((*want.shape[:3], 12), np.float32)]
    layer = layers.DeformConv2D(6, (2, 3), **options)
    layer(inputs)
    layer.set_weights(dense.get_weights())
    assert_close(layer(inputs), want)


def test_offsets_go_by_group_then_row_then_column_then_x_and_y(backend):
    image = np.arange(40, dtype=np.float32).reshape(1, 4, 5, 2)
    offsets, kernel = np.zeros((1, 3, 4, 2, 2, 2, 2), np.float32), np.zeros((2, 2, 2, 1))
    offsets[0, 0, 0, 1, 0, 1] = 2, 1
    kernel[0, 1, 1] = 1
    output = flowops.deform_conv2d(image, offsets.reshape(1, 3, 4, 16), kernel)
    assert_close(output[0, 0, :2, 0], [image[0, 1, 3, 1], image[0, 0, 2, 1]])


def test_the_layer_takes_channels_first():
    image, offsets, _, mask = deformed((1, 4, 5, 2), (3, 3), 3, tensors=4).inputs
    planar, usual = (layers.DeformConv2D(3, 3, data_format=f) for f in ("channels_first", None))
    got = planar([np.moveaxis(array, 3, 1) for array in (image, offsets, mask)])
    want = flowops.deform_conv2d(image, offsets, planar.kernel, mask)
    assert_close(got, np.moveaxis(want, 3, 1))
    with pytest.raises(ValueError, match=r"takes the list \[image, offsets\]"):
        usual(image)


def test_a_nan_in_the_image_reaches_only_the_taps_that_read_it(backend):
    image, kernel = np.ones((1, 1, 9, 1), np.float32), np.ones((1, 1, 1, 1), np.float32)
    image[0, 0, 0] = np.nan
    offsets = np.zeros((1, 1, 9, 2), np.float32)
    offsets[0, 0, :2] = -7
    got = differentiate(flowops.deform_conv2d, [image, offsets, kernel], np.ones_like(image), [2])
    assert_all_close(got, [np.float32([0, 0, *[1] * 7]).reshape(image.shape), 7 * kernel])
