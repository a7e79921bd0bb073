import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.harness import (
    REFUSALS,
    OpSuite,
    assert_all_close,
    assert_close,
    case,
    check_vector,
    differentiate,
    normal,
    pairs,
    trace,
    vectors,
    with_and_without_xla,
)
from tf_flowops import SparseKernel, _native, layers, reference
from tf_flowops.compat import escoin


def pruned(*shape, density=0.3):
    kept = np.random.default_rng(shape).random(shape) < density
    return normal(*shape) * kept


def sparse(shape, density):
    return SparseKernel.from_dense(pruned(*shape, density=density))


def conv(image_shape, size, filters, density=0.3, **options):
    """The image, the values and the bias. The last two options give the values their places."""
    shape = (*size, image_shape[3] // options.get("groups", 1), filters)
    inputs = normal(*image_shape), sparse(shape, density).values.numpy(), normal(filters)
    return case(*inputs, **options, shape=shape, density=density)


def with_flat_arguments(function):
    def run(image, values, bias, *, shape, density, **options):
        with tf.init_scope():
            kernel = sparse(shape, density)
        return function(image, kernel.with_values(values), bias, **options)

    return run


@st.composite
def convolutions(draw):
    size, dilations = draw(pairs(1, 4)), draw(pairs(1, 3))
    groups = draw(st.sampled_from([1, 1, 2, 3]))
    channels, filters = (groups * draw(st.sampled_from([1, 3, 8, 19])) for _ in range(2))
    extra = draw(pairs(1, 14))
    height, width = ((size[i] - 1) * dilations[i] + extra[i] for i in (0, 1))
    return conv(
        (draw(st.integers(1, 3)), height, width, channels),
        size,
        filters,
        draw(st.sampled_from([0.05, 0.3, 1])),
        strides=draw(pairs(1, 3)),
        padding=draw(st.sampled_from(["same", "VALID"]) | pairs(0, 4)),
        dilations=dilations,
        groups=groups,
        relu=draw(st.booleans()),
    )


def bad(pattern, *replacements, **options):
    example = conv((1, 5, 5, 4), (3, 3), 6)
    for index, array in replacements:
        example.inputs[index] = array
    example.options.update(options)
    return example, pattern


class TestSparseConv(OpSuite):
    function = with_flat_arguments(flowops.sparse_conv2d)
    reference = with_flat_arguments(reference.sparse_conv2d)
    batched = (0,)
    sweep = convolutions()
    examples = (
        conv((2, 5, 7, 3), (3, 3), 5, padding="same", relu=True),
        conv((3, 13, 18, 24), (3, 3), 203, 0.1, padding=1),
        conv((1, 9, 8, 38), (2, 3), 38, 0.6, groups=38, strides=(2, 1), dilations=(1, 2)),
        conv((1, 20, 30, 6), (9, 9), 4, strides=4, padding="same", groups=2),
        conv((2, 11, 13, 67), (3, 3), 70, strides=2, padding="same", relu=True),
        conv((1, 12, 14, 64), (2, 2), 64, strides=(3, 2), dilations=(1, 2)),
    )
    bad_cases = (
        bad(r"image must .* got \[5, 5, 4\]", (0, normal(5, 5, 4))),
        bad(r"image must have 4 channels .* got \[1, 5, 5, 3\]", (0, normal(1, 5, 5, 3))),
        bad("spans 3 pixels, .* only 2 wide", (0, normal(1, 5, 2, 4))),
        bad("image must .* got uint8", (0, np.zeros((1, 5, 5, 4), np.uint8))),
        bad(r"values must .* got \[2\]", (1, normal(2))),
        bad(r"bias must .*\[6\], got \[5\]", (2, normal(5))),
        bad("groups must divide the 6 filters, got 4", groups=4),
        bad("strides must .* got 0", strides=0),
        bad("padding must .* got 'full'", padding="full"),
    )
    # The layer owns its weights, so it has tests of its own.
    test_layer_saves_and_reloads = test_layer_casts_only_features = None
    test_layer_follows_the_data_format_of_keras = None


@with_and_without_xla
@vectors("sparse_conv")
def test_escoin_vectors(device, vector, xla):
    def run(image, values, bias=None, **params):
        csr = vector["rowptr"], vector["colidx"], values
        return escoin.sparse_conv(image, *csr, vector["weight"].shape[2:], bias, **params)

    vector = {**vector, "grad_values": vector["grad_weight"][vector["weight"] != 0]}
    check_vector(vector, run, [name for name in ("input", "values", "bias") if name in vector], xla)


@vectors("sparse_conv")
def test_escoin_layouts(device, vector):
    dense = vector["weight"].transpose(2, 3, 1, 0)
    kernel, padding = SparseKernel.from_dense(dense), vector["params"]["padding"]
    got = {
        "rowptr": kernel.row_starts,
        "colidx": kernel.columns,
        "values": kernel.values,
        "colidx_stretched": escoin.kernel_stretch(
            vector["colidx"], vector["input"].shape[2:], padding, dense.shape[:2]
        ),
        "padded_input": escoin.padding_input_alignment(vector["input"], padding),
    }
    for name, tensor in got.items():
        np.testing.assert_array_equal(tensor, vector[name], name, strict=True)
    assert_close(kernel.to_dense(), dense, 0)


def check_against_dense(image, dense, bias=None, **options):
    got = flowops.sparse_conv2d(image, SparseKernel.from_dense(dense), bias, **options)
    with tf.device("/CPU:0"):
        want = tf.nn.conv2d(np.float64(image), np.float64(dense), **{"strides": 1, **options})
    assert_close(got, want if bias is None else want + bias)


@pytest.mark.parametrize(
    "options",
    [
        {"padding": "SAME", "strides": [1, 2, 3, 1]},
        {"padding": "SAME", "dilations": [2]},
        {"padding": [[0, 0], [0, 2], [3, 1], [0, 0]]},
    ],
)
def test_follows_tf_nn_conv2d(device, options):
    check_against_dense(normal(2, 8, 10, 3), pruned(4, 2, 3, 5), normal(5), **options)


@pytest.mark.parametrize("shape", [(3, 8, 8), (2, 6, 9), (1, 5, 40), (1, 40, 5), (5, 1, 1)])
def test_every_image_and_pixel_of_odd_batches_and_oblong_maps(device, shape):
    for dilations in (1, 2):
        check_against_dense(
            normal(*shape, 2), pruned(3, 3, 2, 3), padding="SAME", dilations=dilations
        )


def test_horizontal_padding_alone_stays_inside_the_aligned_buffer(device):
    image, dense = normal(1, 2, 4, 5), pruned(3, 3, 2, 1, density=1)
    kernel = SparseKernel.from_dense(dense)
    buffer = escoin.padding_input_alignment(image, (0, 1)).numpy()[0]
    offsets = escoin.kernel_stretch(kernel.columns, (4, 5), (0, 1), 3).numpy()
    want = [[buffer[y * 6 + x + offsets] @ kernel.values.numpy() for x in range(5)] for y in (0, 1)]
    got = escoin.sparse_conv(
        image, kernel.row_starts, kernel.columns, kernel.values, 3, None, 1, (0, 1)
    )
    assert_close(got[0, 0], want)


@pytest.mark.parametrize("options", [{"dilations": 2}, {"groups": 2}])
@pytest.mark.parametrize("stored", [0, 1])
def test_bias_and_relu_survive_dilation_groups_and_empty_rows(backend, options, stored):
    dense = np.zeros((3, 3, 2 // options.get("groups", 1), 4), np.float32)
    dense[1, 1, 0, 0] = stored
    kernel, image, bias = SparseKernel.from_dense(dense), tf.ones([1, 5, 5, 2]), [1.0, -2, 3, 4]

    def run(image, values):
        sparse = kernel.with_values(values)
        return flowops.sparse_conv2d(image, sparse, bias, padding="same", relu=True, **options)

    got = differentiate(run, [image, kernel.values], tf.ones([1, 5, 5, 4]))
    want = np.ones((1, 5, 5, 1)) * [1 + stored, 0, 3, 4]
    assert_all_close(got, [want, image * [stored, 0], [25.0] * stored])


@pytest.mark.parametrize("channels", [3, 64])
@pytest.mark.parametrize("spoilt", [np.nan, -np.inf])
def test_pixels_that_are_not_finite_pass_only_through_stored_weights(device, channels, spoilt):
    dense = pruned(3, 3, channels, channels)
    image, hole = normal(1, 6, 7, channels), np.zeros((1, 6, 7, channels), bool)
    hole[0, 2, 3, 1] = True

    def run(dense, pixels):  # the pixels serve as the incoming gradient too
        kernel = SparseKernel.from_dense(dense)
        return differentiate(
            lambda x: flowops.sparse_conv2d(x, kernel, padding=1), [pixels], pixels
        )

    results = (
        run(dense, np.where(hole, spoilt, image)),
        run(dense, image),
        run(dense, np.float32(hole)),
    )
    for got, clean, weights in zip(*np.array(results), strict=True):
        assert_close(got[weights == 0], clean[weights == 0])
        np.testing.assert_array_equal(got[weights != 0], spoilt * weights[weights != 0])


def test_one_kernel_serves_any_size_and_keeps_earlier_results(device):
    kernel = sparse((3, 3, 2, 3), 0.5)
    images = [normal(1, 6, 6, 2), normal(1, 9, 4, 2), normal(1, 6, 6, 2, seed=1)]
    outputs = [flowops.sparse_conv2d(image, kernel) for image in images]
    with tf.device("/CPU:0"):
        assert_all_close(outputs, [reference.sparse_conv2d(image, kernel) for image in images])


@pytest.mark.parametrize(
    "example", [conv((3, 41, 40, 2), (1, 2), 600, 0.2), conv((2, 18, 17, 32), (1, 1), 130)]
)
def test_many_tiles_and_filters_repeat_bit_for_bit(device, example):
    first, second = (TestSparseConv().check(example) for _ in range(2))
    assert_all_close(first, second, 0)


def test_a_tape_watches_trainable_values_and_to_dense_has_a_gradient(device):
    dense, incoming = pruned(2, 3, 5, 21), normal(2, 3, 5, 21, seed=1)
    kernel = SparseKernel.from_dense(dense, trainable=True)
    with tf.GradientTape() as tape:
        output = kernel.to_dense()
    gradient = tape.gradient(output, kernel.values, tf.constant(incoming))
    assert_close(kernel.with_values(gradient).to_dense(), incoming * (dense != 0), 0)


@with_and_without_xla
@pytest.mark.parametrize(
    ("row_starts", "columns", "pattern"),
    [
        ([0, 2, 3], [0, 4, 1], "columns must be between 0 and 3, but row 0 has 4"),
        ([0, 2, 3], [0, 1, -1], "columns must be between 0 and 3, but row 1 has -1"),
        ([0, 2, 3], [0, 2**32 + 1, 1], "columns must be between 0 and 3"),
        ([0, 2, 3], [2, 1, 1], "columns must ascend .* row 0 has 1 after 2"),
        ([0, 2, 3], [1, 1, 1], "columns must ascend .* row 0 has 1 after 1"),
        ([0, 2**30, 3], [0, 1, 2], "row_starts must .* row 0 runs from 0 to 1073741824"),
        ([1, 2, 3], [0, 1, 2], "row_starts must .* row 0 runs from 1 to 2"),
        ([0, 1, 2], [0, 1, 2], "row_starts must .* 3 stored values, but row 1 runs from 1 to 2"),
    ],
)
def test_bad_csr_raises_on_the_cpu_and_gives_nan_on_a_gpu(
    request, device, xla, row_starts, columns, pattern
):
    inputs = [tf.ones([1, 3, 3, 1]), tf.ones([3])]
    kernel = SparseKernel(inputs[1], row_starts, columns, (2, 2, 1, 2))

    def convolve(image, values):
        return flowops.sparse_conv2d(image, kernel.with_values(values), relu=True)

    run = trace(lambda *x: differentiate(convolve, x, tf.ones([1, 2, 2, 2])), inputs, xla=xla)
    if device == "gpu" or request.config.getoption("--emulate-cuda"):
        assert all(np.isnan(result).all() for result in run(*inputs))
        assert np.isnan(kernel.to_dense()).all(axis=(0, 1, 2)).any()
        return
    for call in (lambda: run(*inputs), kernel.to_dense):
        with pytest.raises(tf.errors.InvalidArgumentError, match=pattern):
            call()


@pytest.mark.parametrize("watched", [[0, 1], [1]])
def test_bad_csr_of_a_wide_kernel_gives_nan_on_a_gpu(request, device, watched):
    if device == "cpu" and not request.config.getoption("--emulate-cuda"):
        pytest.skip("the CPU raises")
    good, image = sparse((1, 1, 32, 32), 0.5), normal(1, 2, 2, 32)

    def convolve(image, values):
        kernel = SparseKernel(values, good.row_starts, good.columns + 1, good.shape)
        return flowops.sparse_conv2d(image, kernel, relu=True)

    results = differentiate(convolve, [image, good.values], image, watched)
    assert all(np.isnan(result).all() for result in results)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: flowops.sparse_conv2d(normal(1, 3, 3, 1), normal(1, 1, 1, 1)), "from_dense"),
        (lambda: SparseKernel.from_dense(normal(3, 3, 2)), r"kernel must .* got \[3, 3, 2\]"),
        (lambda: SparseKernel([1.0], [0, 1], [0.5], (1, 1, 1, 1)), "columns must hold integers"),
        (lambda: SparseKernel([1.0], [0, 1], [0], (1, 1, 1, 2)).to_dense(), r"row_starts .*\[3\]"),
        (lambda: SparseKernel([1.0], [0, 1], [0], (300, 1, 1, 1)), "height .* 256, got 300"),
        (tf.function(lambda: sparse((1, 1, 2, 2), 1).values, jit_compile=True), "outside .* XLA"),
        (lambda: layers.SparseConv2D(4, 3, sparsity=90), "sparsity must .* got 90"),
        (lambda: layers.SparseConv2D(4, 3, algorithm="fast"), "algorithm must .* got 'fast'"),
        (lambda: layers.SparseConv2D(4, 3, groups=2)(normal(1, 4, 4, 3)), "multiple of groups=2"),
    ],
)
def test_bad_arguments(call, pattern):
    with pytest.raises(REFUSALS, match=pattern):
        call()


@pytest.mark.parametrize("algorithm", ["sparse", "dense"])
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "same", "strides": 2, "activation": "relu"},
        {"dilation_rate": (1, 2), "use_bias": False, "activation": "tanh"},
        {"groups": 2},
    ],
)
def test_layer_follows_conv2d(device, algorithm, options):
    image = normal(2, 7, 8, 4)
    options = {**options, "bias_initializer": keras.initializers.Constant(0.5)}
    layer = layers.SparseConv2D(6, (3, 2), sparsity=0.75, algorithm=algorithm, **options)
    got = layer(image)
    dense = keras.layers.Conv2D(6, (3, 2), **options)
    dense.build(image.shape)
    dense.kernel.assign(layer.kernel)
    assert_close(got, dense(image), 2e-3 if device == "gpu" else 2e-5)  # TensorFlow's is TF32
    assert layer.compute_output_shape(image.shape) == got.shape
    assert np.count_nonzero(layer.kernel) == dense.kernel.numpy().size // 4


def test_layer_takes_channels_first_and_mixed_precision(device):
    image = normal(1, 6, 5, 3)
    options = {"kernel_initializer": keras.initializers.HeNormal(0), "algorithm": "sparse"}
    plain = layers.SparseConv2D(4, 3, **options)
    mixed = layers.SparseConv2D(
        4, 3, data_format="channels_first", dtype="mixed_bfloat16", **options
    )
    got = mixed(image.transpose(0, 3, 1, 2))
    assert (got.dtype, mixed.values.dtype) == (tf.bfloat16, "float32")
    assert_close(tf.transpose(got, [0, 2, 3, 1]), plain(image), 2e-2)
    assert all(weight.dtype != "int32" for weight in mixed.weights)


@with_and_without_xla
def test_layer_builds_inside_a_traced_function(xla):
    layer, image = layers.SparseConv2D(2, 1, sparsity=0.5, algorithm="sparse"), normal(1, 2, 2, 3)
    assert_close(tf.function(layer, jit_compile=xla, autograph=False)(image), layer(image))


def test_layer_regularizes_and_constrains_the_dense_kernel(device):
    layer = layers.SparseConv2D(
        4,
        3,
        sparsity=0.5,
        kernel_regularizer=keras.regularizers.L2(2.0),
        kernel_constraint=keras.constraints.UnitNorm([0, 1, 2]),
    )
    layer.build((1, 5, 5, 3))
    assert_close(layer.losses[0], 2 * np.sum(layer.values.numpy() ** 2))
    keras.optimizers.SGD().apply([tf.ones_like(layer.values)], [layer.values])
    assert_close(np.sum(layer.kernel**2, axis=(0, 1, 2)), np.ones(4))


@pytest.mark.parametrize("sparsity", [0.95, 0.2])
@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_auto_picks_by_density_device_and_type(device, sparsity, dtype, monkeypatch):
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: False)
    layer = layers.SparseConv2D(16, 3, sparsity=sparsity, dtype=dtype)
    layer.build((1, 5, 5, 16))
    graph = trace(layer, [tf.zeros([1, 5, 5, 16])]).get_concrete_function().graph
    is_sparse = any(op.type == "FlowOpsSparseConv2D" for op in graph.get_operations())
    assert is_sparse == (sparsity > 0.5 and (device == "cpu" or dtype == "float32"))


@pytest.mark.parametrize("index", [0, 1, 2], ids=["turing", "ampere", "hopper"])
@pytest.mark.parametrize("tf32", [False, True])
def test_auto_goes_by_the_generation_of_its_own_gpu(index, tf32, monkeypatch):
    wide, sparse = (layers.SparseConv2D(128, 1, sparsity=sparsity) for sparsity in (0.2, 0.95))
    for layer in wide, sparse:
        layer.build((1, 5, 5, 128))
    gpus = [{"compute_capability": capability} for capability in [(7, 5), (8, 0), (9, 0)]]
    own = tf.DeviceSpec(device_type="GPU", device_index=index)
    with monkeypatch.context() as patch:
        patch.setattr(tf.DeviceSpec, "from_string", lambda _: own)
        patch.setattr(tf.config, "get_visible_devices", lambda _: gpus)
        patch.setattr(tf.config, "get_logical_device_configuration", lambda _: None)
        patch.setattr(tf.config.experimental, "get_device_details", lambda gpu: gpu)
        patch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: tf32)
        patch.setattr(_native, "cuda_architectures", (75, 80, 90))
        assert wide._is_sparse() == (index == 2 and not tf32)
        assert sparse._is_sparse() == (index == 0 or not tf32)


def test_layers_of_both_algorithms_train_with_the_default_compile():
    keras.utils.set_random_seed(0)
    pair = [layers.SparseConv2D(4, 1, sparsity=0.3, algorithm=name) for name in ("sparse", "dense")]
    model, image = keras.Sequential(pair), normal(2, 4, 4, 4)
    model.compile(keras.optimizers.Adam(0.05), "mse")
    losses = [model.train_on_batch(image, image) for _ in range(20)]
    assert losses[-1] < 0.7 * losses[0]
