from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.harness import (
    OpSuite,
    assert_all_close,
    assert_close,
    case,
    check_vector,
    differentiate,
    normal,
    pairs,
    trace,
    unknown_sizes,
    vectors,
    with_and_without_xla,
)
from tf_flowops import _native, layers, reference
from tf_flowops.reference._lookup import WindowPyramid


def lookup(first, second, coords, **options):
    return flowops.CorrelationPyramid(first, second, **options)(coords)


def reference_lookup(first, second, coords, **options):
    return reference.CorrelationPyramid(first, second, **options)(coords)


def grid(batch, height, width):
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    return np.tile(np.float32(pixels), (batch, 1, 1, 1))


def maps_and_coords(*shape, spread=1.0):
    coords = grid(*shape[:3]) + normal(*shape[:3], 2, seed=2, scale=spread)
    return normal(*shape), normal(*shape, seed=1), coords


def with_hostile_coords(*shape):
    first, second, coords = maps_and_coords(*shape)
    values = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 0.0, -1e-10]
    coords.flat[: 3 * len(values) : 3] = values
    return first, second, coords


def at_few_places(*shape):
    first, second, coords = maps_and_coords(*shape, spread=0)
    return first, second, coords // 70 * 70 + np.float32([3.25, 1.5])


def at_points(queries, keys):
    """Queries on a grid of their own, whose windows lie all over the keys and around them."""
    batch, height, width, channels = keys
    shape = (batch, *queries)
    coords = np.random.default_rng(0).uniform(-3, [width + 2, height + 2], (*shape, 2))
    return normal(*shape, channels), normal(*keys, seed=1), np.float32(coords)


@st.composite
def lookups(draw):
    shape = (
        draw(st.integers(1, 2)),
        draw(st.sampled_from([1, 2, 5, 8, 13])),
        draw(st.sampled_from([1, 3, 7, 12, 25])),
        draw(st.sampled_from([1, 3, 8, 17, 32, 67])),
    )
    first, second, coords = maps_and_coords(*shape, spread=draw(st.sampled_from([0, 1, 12])))
    if queries := draw(st.sampled_from([None, None, (1, 1), (1, 37), (9, 14)])):
        first, second, coords = at_points(queries, shape)
    options = {"levels": st.integers(1, 4), "radius": pairs(0, 5), "pool": pairs(1, 2)}
    return case(first, second, coords, **draw(st.fixed_dictionaries(options)))


class TestLookup(OpSuite):
    function, reference = lookup, reference_lookup
    features = (0, 1)
    sweep = lookups()
    examples = (
        case(*maps_and_coords(2, 5, 7, 3), levels=2, radius=1),
        case(*maps_and_coords(1, 19, 30, 24, spread=5)),
        case(*with_hostile_coords(1, 4, 6, 136), levels=4, radius=(9, 5)),
        case(*maps_and_coords(1, 3, 21, 8), levels=3, radius=(0, 4), pool=(1, 2)),
        case(*at_few_places(1, 8, 75, 2), levels=1, radius=1),
        case(*at_points((1, 21), (2, 13, 22, 5)), levels=2, radius=3),
        case(*maps_and_coords(1, 2, 35, 530), levels=6, radius=1, pool=(1, 2)),
    )
    maps = (normal(1, 4, 4, 3),) * 2
    more_small_examples = (case(*with_hostile_coords(1, 4, 9, 2), levels=3, radius=1),)
    bad_cases = (
        (case(*[normal(4, 4, 3)] * 2, grid(1, 4, 4)), r"first must .* got \[4, 4, 3\]"),
        (case(maps[0], normal(1, 4, 4, 5), grid(1, 4, 4)), r"second must .* got \[1, 4, 4, 5\]"),
        (case(maps[0], normal(2, 4, 4, 3), grid(1, 4, 4)), r"second must .* got \[2, 4, 4, 3\]"),
        (case(normal(1, 1, 7, 3), maps[1], grid(1, 4, 4)), r"coords must .* got \[1, 4, 4, 2\]"),
        (case(*maps, grid(1, 2, 8)), r"coords must .* got \[1, 2, 8, 2\]"),
        (case(maps[0], np.float16(maps[1]), grid(1, 4, 4)), "second must have the type of first"),
        (case(*maps, grid(1, 4, 4), levels=0), "levels must be between 1 and 16, got 0"),
        (case(*maps, grid(1, 4, 4), radius=-1), "radius must be between 0 and 256, got -1"),
        (case(*maps, grid(1, 4, 4), pool=3), "pool must be between 1 and 2, got 3"),
    )

    def model(self, example, **layer_arguments):
        first, second, coords = inputs = [keras.Input(array.shape[1:]) for array in example.inputs]
        build = layers.CorrelationPyramid(example.options["levels"], **layer_arguments)
        read = layers.CorrelationLookup(example.options["radius"], **layer_arguments)
        return keras.Model(inputs, read([build([first, second]), coords]))

    def test_layer_saves_and_reloads(self, tmp_path):
        example = self.examples[0]
        self.model(example).save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert model.output_shape == (None, 5, 7, 18)
        build, read = (layer for layer in model.layers if isinstance(layer, layers._base.OpLayer))
        pyramid = build.compute_output_shape([(2, 5, 7, 3)] * 2)
        assert read.compute_output_shape([pyramid, (2, 5, 7, 2)]) == (2, 5, 7, 18)
        assert_close(model(example.inputs), self.expected(example)[1][0])


@with_and_without_xla
@vectors("raft_corr_lookup")
def test_raft_vectors(device, vector, xla):
    def channels_first(*inputs, num_levels, radius):
        inputs = [tf.transpose(tensor, (0, 2, 3, 1)) for tensor in inputs]
        return tf.transpose(lookup(*inputs, levels=num_levels, radius=radius), (0, 3, 1, 2))

    check_vector(vector, channels_first, ["fmap1", "fmap2", "coords"], xla)


def test_the_horizontal_offset_varies_slowest(device):
    first, second = np.zeros((2, 1, 8, 12, 1), np.float32)
    first[0, 2, 6] = second[0, 5, 10] = 1
    costs = lookup(first, second, grid(1, 8, 12), levels=1).numpy()
    assert np.argwhere(costs).tolist() == [[0, 2, 6, (4 + 4) * 9 + (3 + 4)]]


def test_a_level_of_one_pixel_is_its_mean_and_an_empty_one_is_zero(backend):
    second = np.float32([1, 2, 3, 6]).reshape(1, 2, 2, 1)
    costs = lookup(np.ones_like(second), second, np.zeros((1, 2, 2, 2)), levels=3, radius=0)
    assert_close(costs, np.broadcast_to([1.0, 3.0, 0.0], (1, 2, 2, 3)))


@pytest.mark.parametrize(("queries", "keys"), [((1, 0), (1, 4, 4, 3)), ((1, 5), (1, 0, 4, 3))])
def test_no_points_or_no_keys_give_zeros(device, queries, keys):
    inputs, incoming = at_points(queries, keys), tf.ones([1, *queries, 18])
    got = differentiate(partial(lookup, levels=2, radius=1), inputs, incoming)
    assert_all_close(got, list(map(np.zeros_like, [incoming, *inputs])))


@pytest.mark.parametrize("function", [lookup, reference_lookup])
def test_half_precision_coordinates_must_reach_all_the_keys(function):
    first, second, coords = at_points((1, 300), (1, 2, 8, 1))
    assert function(first, second, tf.cast(coords, tf.bfloat16)).shape == (1, 1, 300, 324)
    with pytest.raises(TypeError, match="cannot address a map with a side of more than 256"):
        function(second, first, tf.zeros([1, 2, 8, 2], tf.bfloat16))


def test_the_twin_by_windows_takes_points():
    first, second, coords = at_points((1, 21), (2, 13, 22, 5))
    with tf.device("/CPU:0"):
        assert_close(WindowPyramid(first, second)(coords), lookup(first, second, coords))


def test_channels_past_the_last_are_never_read(backend):
    first = np.ones((2, 1, 1, 25), np.float32)
    first[1] = np.nan
    assert_close(lookup(first, first, grid(2, 1, 1), levels=1, radius=0)[0], [[[5.0]]])


def test_whole_coordinates_have_the_right_hand_slope(backend):
    second = np.float32([0, 1, 4, 9]).reshape(1, 1, 4, 1)
    inputs = [np.ones_like(second), second, grid(1, 1, 4)]
    _, slope = differentiate(lambda *x: lookup(*x, levels=1, radius=0), inputs, inputs[0], [2])
    assert slope[0, 0, :, 0].numpy().tolist() == [1, 3, 5, -9]


def test_coordinates_that_are_not_finite_give_zero(backend):
    coords = np.float32([[[[np.nan, 0], [np.inf, 0], [0, -np.inf], [1e30, -1e30]]]])
    inputs = [normal(1, 1, 4, 3), normal(1, 1, 4, 3), coords]
    for result in differentiate(lookup, inputs, tf.ones([1, 1, 4, 324])):
        assert not result.numpy().any()


def test_float16_products_are_summed_in_float32(device):
    features = np.full((1, 2, 2, 256), 20, np.float16)
    costs = lookup(features, features, np.zeros((1, 2, 2, 2)), levels=2, radius=0)
    assert_close(costs, np.full((1, 2, 2, 2), 6400.0), 0)


def test_layers_keep_large_coordinates_exact_under_mixed_precision(device):
    second = np.zeros((1, 1, 256, 1), np.float32)
    second[0, 0, 201] = 1
    pyramid = layers.CorrelationPyramid(1, dtype="mixed_bfloat16")([np.ones_like(second), second])
    coords = np.broadcast_to(np.float32([200.375, 0]), (1, 1, 256, 2))
    costs = layers.CorrelationLookup(0, dtype="mixed_bfloat16")([pyramid, coords])
    assert float(costs[0, 0, 0, 0]) == 0.375


def test_a_map_whose_volume_would_take_32_gigabytes(device):
    first, second, coords = maps_and_coords(1, 300, 300, 1, spread=0)
    inputs, ones = [first, second, coords], np.ones_like(first)
    got = differentiate(lambda *x: lookup(*x, levels=1, radius=0), inputs, ones, [0, 1])
    assert_all_close(got, [first * second, second, first])


@pytest.mark.parametrize("shape", [(1, 331, 2, 2), (1, 2, 331, 2)])
def test_long_maps_with_windows_all_over(device, shape):
    inputs = maps_and_coords(*shape, spread=0)
    inputs[2][:] = np.random.default_rng(0).uniform(-2, np.add(shape[2:0:-1], 2), inputs[2].shape)
    options, incoming = {"levels": 4, "radius": 0, "pool": (2, 1)}, normal(*shape[:3], 4)
    with tf.device("/CPU:0"):  # a GPU would round the reference's product to TF32
        want = differentiate(partial(reference_lookup, **options), inputs, incoming)
    assert_all_close(differentiate(partial(lookup, **options), inputs, incoming), want)


def test_gradients_repeat_bit_for_bit(device):
    inputs, incoming = maps_and_coords(1, 12, 20, 40, spread=3), normal(1, 12, 20, 324)
    assert_all_close(*(differentiate(lookup, inputs, incoming) for _ in range(2)), tolerance=0)


@with_and_without_xla
def test_layers_in_a_loop_with_gradients(device, xla):
    def refine(read, coords):
        def step(index, coords):
            return index + 1, coords + 0.1 * read(coords)[..., 3:5]

        return tf.while_loop(lambda index, _: index < 3, step, (0, coords), maximum_iterations=3)[1]

    build, read = layers.CorrelationPyramid(2), layers.CorrelationLookup(1)

    def ours(first, second, coords):
        pyramid = build([first, second])
        return refine(lambda coords: read([pyramid, coords]), coords)

    def theirs(first, second, coords):
        return refine(reference.CorrelationPyramid(first, second, 2, 1), coords)

    inputs, incoming = list(map(tf.constant, maps_and_coords(2, 5, 7, 3))), normal(2, 5, 7, 2)
    run = trace(lambda *x: differentiate(ours, x, incoming), inputs, xla=xla, shape=unknown_sizes)
    assert_all_close(run(*inputs), differentiate(theirs, inputs, incoming))


def test_the_number_of_costs_is_known_when_no_size_is():
    features, coords = keras.Input((None, None, None)), keras.Input((None, None, 2))
    pyramid = layers.CorrelationPyramid(3)([features, features])
    assert layers.CorrelationLookup((0, 2))([pyramid, coords]).shape == (None, None, None, 15)


def test_lookup_layer_refuses_what_is_not_a_pyramid(device):
    first, second, coords = map(tf.constant, maps_and_coords(1, 4, 4, 3))
    with pytest.raises(ValueError, match=r"takes the list \[pyramid, coords\]"):
        layers.CorrelationLookup()([first, second, coords])
    shallow, deep = (layers.CorrelationPyramid(levels)([first, second]) for levels in (1, 2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="the pyramid must have shape"):
        layers.CorrelationLookup()([[*shallow[:2], deep[2]], coords])


def reading_often(pyramid_class, first, second, *coords, **options):
    return tf.concat(list(map(pyramid_class(first, second, **options), coords)), -1)


def many_reads(*shape, reads=3, spread=1.0, **options):
    moves = [normal(*shape[:3], 2, seed=seed, scale=spread) for seed in range(reads - 1)]
    first, second, hostile = with_hostile_coords(*shape)
    return case(first, second, hostile, *(grid(*shape[:3]) + move for move in moves), **options)


class ManyReads:
    """The harness's comparison, for one pyramid that a graph reads several times."""

    function = partial(reading_often, flowops.CorrelationPyramid)
    reference = partial(reading_often, reference.CorrelationPyramid)
    features, _expected = (0, 1), {}
    bind, typed, expected, check = OpSuite.bind, OpSuite.typed, OpSuite.expected, OpSuite.check

    def op_types(self, example, kernel, dtype="float32", xla=False):
        """Checks the results, and lists the ops of the graph that gave them."""
        types = []

        def traced(run, inputs):
            function = trace(run, inputs, xla=xla).get_concrete_function()
            types.extend(op.type for op in function.graph.get_operations())
            return function

        with _native.watch_kernels(force=kernel):
            self.check(example, dtype, traced)
        return types


MANY_READS = (
    many_reads(2, 5, 7, 3, levels=4, radius=1),
    many_reads(1, 11, 19, 40, spread=5, levels=2),
    many_reads(1, 3, 9, 290, levels=2, radius=(0, 4), pool=(1, 2)),
    case(
        *at_points((3, 11), (1, 9, 14, 3)), grid(1, 3, 11), grid(1, 3, 11) * 1.3, levels=2, radius=2
    ),
    many_reads(1, 21, 36, 70, reads=2, spread=9, levels=1, radius=2),
    many_reads(1, 4, 4, 2, reads=17, levels=1, radius=(6, 2)),
)


@pytest.mark.parametrize("example", MANY_READS)
def test_a_graph_merges_the_gradients_of_many_reads(device, example):
    types = ManyReads().op_types(example, "lookup/merged_reads")
    assert types.count("FlowOpsMergedLookupGrad") == 1


@pytest.mark.parametrize("determinism", [False, True], ids=["default", "deterministic"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_merged_gradients_in_each_type(request, device, dtype, determinism):
    if determinism:
        request.getfixturevalue("op_determinism")
    types = ManyReads().op_types(MANY_READS[0], "lookup/merged_reads", dtype, dtype == "bfloat16")
    assert "FlowOpsMergedLookupGrad" in types


# Some of its windows lie outside the band of the volume that a search along rows gets.
STRAYING_FROM_ROWS = many_reads(2, 13, 10, 35, spread=3, levels=3, radius=(0, 2), pool=(1, 2))


@pytest.mark.parametrize(
    ("example", "dtype"),
    [
        *((example, "float32") for example in (*MANY_READS[:4], STRAYING_FROM_ROWS)),
        (MANY_READS[1], "bfloat16"),
        (STRAYING_FROM_ROWS, "bfloat16"),
    ],
)
def test_the_reads_of_a_graph_share_one_volume(device, example, dtype):
    types = ManyReads().op_types(example, "lookup/volume", dtype, xla=example is MANY_READS[0])
    assert types.count("FlowOpsVolumeKeys") == 1 and "FlowOpsCorrelationLookup" not in types


def test_the_volume_of_a_stored_graph_is_read(device):
    first, second, coords = maps_and_coords(2, 5, 7, 3)
    raw = _native.raw_ops
    left = raw.flow_ops_pyramid(first, first, levels=1, pool=(1, 1)).packed
    right, layout = raw.flow_ops_pyramid(second, first, levels=2, pool=(2, 2))
    factors = raw.flow_ops_volume_factor(left, True), raw.flow_ops_volume_factor(right, False)
    volume = tf.matmul(*factors, transpose_b=True)
    costs = raw.flow_ops_volume_lookup(left, right, layout, coords, volume, radius=(1, 1))
    assert_close(costs, lookup(first, second, coords, levels=2, radius=1))


@pytest.mark.parametrize("watched", [0, 1])
@pytest.mark.parametrize("kernel", ["lookup/merged_reads", "lookup/volume"])
def test_one_maps_gradient_from_outside_the_graph(device, kernel, watched):
    suite, example = ManyReads(), MANY_READS[0]
    incoming, want = suite.expected(example)
    with _native.watch_kernels(force=kernel):
        function = trace(suite.bind(example), suite.typed(example))
        got = differentiate(function, example.inputs, incoming, [watched])
    assert_all_close(got, [want[0], want[1 + watched]])


@pytest.mark.parametrize(
    ("shape", "dtype", "has_volume"),
    [
        ((4, 46, 62, 256), "float32", True),
        ((4, 46, 62, 256), "bfloat16", True),
        ((4, 46, 62, 256), "float16", False),
        ((4, 46, 62, 64), "float32", False),
        ((1, 136, 240, 256), "float32", False),
        ((64, 46, 62, 256), "float32", False),
        ((None, 46, 62, 256), "float32", False),
    ],
)
@pytest.mark.parametrize("place", ["/CPU:0", "/GPU:0"])
def test_a_gpus_graph_shares_work_where_it_pays(monkeypatch, place, shape, dtype, has_volume):
    monkeypatch.setattr(_native, "cuda_architectures", (90,))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: True)

    def placed(first, second, coords):
        with tf.device(place):
            costs = reading_often(flowops.CorrelationPyramid, first, second, *[coords] * 3)
            return tf.gradients(costs, [first, second])

    specs = [tf.TensorSpec(shape, dtype)] * 2 + [tf.TensorSpec([*shape[:3], 2])]
    graph = tf.function(placed, specs, autograph=False).get_concrete_function().graph
    types = [op.type for op in graph.get_operations()]
    on_gpu = place == "/GPU:0"
    assert types.count("FlowOpsVolumeKeys") == (has_volume and on_gpu)
    assert types.count("FlowOpsMergedLookupGrad") == on_gpu
