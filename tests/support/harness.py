"""The tests that every op must pass. An op joins by subclassing `OpSuite` with its cases."""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

TOLERANCE = 2e-5
HALF_TOLERANCES = {"float16": 2.0**-10, "bfloat16": 2.0**-7}  # one unit in the last place
VECTORS = Path(__file__).parent / "vectors"
REFUSALS = (ValueError, TypeError, tf.errors.InvalidArgumentError)

with_and_without_xla = pytest.mark.parametrize("xla", [False, True], ids=["eager", "xla"])


@dataclass
class Case:
    """A function's tensors, in order, and its keyword options."""

    inputs: list
    options: dict = field(default_factory=dict)

    def __repr__(self):
        return f"Case({[np.shape(array) for array in self.inputs]}, {self.options})"


def case(*inputs, **options):
    return Case(list(inputs), options)


def normal(*shape, seed=0, scale=1.0):
    return np.asarray(scale * np.random.default_rng([seed, *shape]).normal(size=shape), np.float32)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def largest(tensor):
    return np.abs(np.asarray(tf.convert_to_tensor(tensor)).astype(np.float64)).max(initial=0)


def assert_close(got, want, tolerance=TOLERANCE, name="", scale=None):
    """The tolerance is relative to `scale`, which is by default the largest wanted value."""
    got, want = (np.asarray(tf.convert_to_tensor(x)).astype(np.float64) for x in (got, want))
    assert got.shape == want.shape, name
    bound = tolerance * (largest(want) if scale is None else scale)
    np.testing.assert_allclose(got, want, rtol=0, atol=bound, equal_nan=False, err_msg=name)


def assert_all_close(got, want, tolerance=TOLERANCE, *, may_cancel=False):
    """With `may_cancel`, a float64 result that cancels to nothing takes the others' scale."""
    of_all = max(map(largest, want), default=0)
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        scale = of_all if may_cancel and largest(theirs) < 1e-12 * of_all else None
        assert_close(ours, theirs, tolerance, f"gradient {index - 1}" if index else "output", scale)


def differentiate(function, inputs, incoming, watched=None):
    """[output, gradient of each watched input]."""
    inputs = [tf.convert_to_tensor(tensor) for tensor in inputs]
    sources = inputs if watched is None else [inputs[index] for index in watched]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        output = function(*inputs)
    gradients = tape.gradient(output, sources, tf.cast(incoming, output.dtype))
    assert all(gradient is not None for gradient in gradients)
    return [output, *map(tf.convert_to_tensor, gradients)]


def along(function, inputs, directions):
    """[output, its tangent] by forward mode. An input whose direction is None stands still."""
    moved = [index for index, direction in enumerate(directions) if direction is not None]
    inputs = [tf.convert_to_tensor(tensor) for tensor in inputs]
    primals = [inputs[index] for index in moved]
    tangents = [tf.cast(directions[index], inputs[index].dtype) for index in moved]
    with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
        outputs = tf.nest.flatten(function(*inputs))
    return [outputs, accumulator.jvp(outputs, tf.UnconnectedGradients.ZERO)]


def differentiate_twice(function, inputs, incoming, directions):
    """The gradients of <directions, the op's gradients>, for `incoming` and then for each input.

    The first of them is the tangent. An input whose direction is None is not watched at first.
    """
    moved = [index for index, direction in enumerate(directions) if direction is not None]
    sources = [tf.convert_to_tensor(tensor) for tensor in (incoming, *inputs)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        slopes = differentiate(function, sources[1:], sources[0], moved)[1:]
    weights = [tf.cast(directions[i], slope.dtype) for i, slope in zip(moved, slopes, strict=True)]
    gradients = tape.gradient(slopes, sources, weights, unconnected_gradients="zero")
    return list(map(tf.convert_to_tensor, gradients))


def op_types(traced):
    """The types of all ops in a function that `trace` made, and in those that it calls."""
    graph = traced.get_concrete_function().graph.as_graph_def()
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return {node.op for nodes in bodies for node in nodes}


def vectors(folder):
    """Parametrises `vector` with a folder's cases: their arrays, and `params` as a dict."""
    paths = sorted((VECTORS / folder).glob("*.npz"))
    assert paths, folder
    loaded = [dict(np.load(path)) for path in paths]
    cases = [{**arrays, "params": json.loads(str(arrays["params"]))} for arrays in loaded]
    return pytest.mark.parametrize("vector", cases, ids=[path.stem for path in paths])


def check_vector(vector, function, input_names, xla):
    """Compares `function(*inputs, **params)`, and each gradient that the vector holds."""
    watched = [i for i, name in enumerate(input_names) if f"grad_{name}" in vector]

    def run(*inputs):
        def bound(*tensors):
            return function(*tensors, **vector["params"])

        if not watched:
            return [bound(*inputs)]
        return differentiate(bound, inputs, vector["grad_out"], watched)

    run = tf.function(run, jit_compile=True, autograph=False) if xla else run
    got = run(*(tf.constant(vector[name]) for name in input_names))
    assert_all_close(got, [vector["out"], *(vector[f"grad_{input_names[i]}"] for i in watched)])


def trace(function, inputs, *, xla=False, shape=lambda tensor: tensor.shape):
    specs = [tf.TensorSpec(shape(tensor), tensor.dtype) for tensor in inputs]
    return tf.function(function, specs, jit_compile=xla, autograph=False)


def unknown_sizes(tensor):
    return [None] * len(tensor.shape)


class OpSuite:
    function = None  # the op and its twin, as plain functions
    reference = None
    layer = None  # the class that takes the same options
    features = (0,)  # the inputs that may be of half precision
    batched = None  # the inputs whose first axis is the batch, if not all
    sweep = None  # a Hypothesis strategy of cases
    examples = ()  # fixed cases that between them reach every kernel; the first is small
    more_small_examples = ()  # for second derivatives, where the first example leaves a path out
    bad_cases = ()  # (case, a pattern that its error must hold)

    def __init_subclass__(cls):
        cls._expected, cls._expected_twice = {}, {}

    def pytest_generate_tests(self, metafunc):
        if "example" in metafunc.fixturenames:
            metafunc.parametrize("example", self.examples)
        if "small_example" in metafunc.fixturenames:
            metafunc.parametrize("small_example", [self.examples[0], *self.more_small_examples])
        if "bad_case" in metafunc.fixturenames:
            patterns = [pattern for _, pattern in self.bad_cases]
            metafunc.parametrize(("bad_case", "pattern"), self.bad_cases, ids=patterns)

    def bind(self, case):
        return lambda *inputs: type(self).function(*inputs, **case.options)

    def typed(self, case, dtype="float32"):
        return [
            tf.cast(array, dtype) if index in self.features else tf.constant(array)
            for index, array in enumerate(case.inputs)
        ]

    def expected(self, case, dtype="float32"):
        """An incoming gradient, and what the float64 reference makes of the rounded inputs."""
        key = (repr(case), dtype, *(np.asarray(array).tobytes() for array in case.inputs))
        if key not in self._expected:
            with tf.device("/CPU:0"):
                inputs = [tf.cast(tensor, tf.float64) for tensor in self.typed(case, dtype)]

                def reference(*tensors):
                    return type(self).reference(*tensors, **case.options)

                incoming = tf.cast(normal(*reference(*inputs).shape, seed=7), dtype)
                self._expected[key] = incoming, differentiate(reference, inputs, incoming)
        return self._expected[key]

    def check(self, case, dtype="float32", wrap=lambda run, inputs: run):
        incoming, want = self.expected(case, dtype)
        inputs = self.typed(case, dtype)
        got = wrap(lambda *x: differentiate(self.bind(case), x, incoming), inputs)(*inputs)
        assert_all_close(got, want, HALF_TOLERANCES.get(dtype, TOLERANCE), may_cancel=True)
        assert [gradient.dtype for gradient in got[1:]] == [tensor.dtype for tensor in inputs]
        return got

    def test_sweep(self, backend):
        @given(self.sweep)
        def check(case):
            self.check(case)

        check()

    def test_example(self, backend, example):
        self.check(example)

    def test_example_under_op_determinism(self, device, op_determinism, example):
        self.check(example)

    @pytest.mark.parametrize("dtype", HALF_TOLERANCES)
    def test_half_precision(self, device, example, dtype):
        output = self.check(example, dtype)[0]
        assert output.dtype == self.typed(example, dtype)[0].dtype

    def test_float64_is_computed_in_float64(self, device):
        example = self.examples[0]
        incoming, want = self.expected(example)
        got = differentiate(self.bind(example), map(np.float64, example.inputs), incoming)
        assert {tensor.dtype for tensor in got} == {tf.float64}
        assert_all_close(got, want, 1e-12)

    def test_float64_gradients_match_finite_differences(self):
        example = self.examples[0]
        incoming, (_, *gradients) = self.expected(example)
        inputs = [np.float64(array) for array in example.inputs]
        for index, direction in enumerate(self.directions(example)):
            ahead, behind = (
                self.bind(example)(*inputs[:index], inputs[index] + step, *inputs[index + 1 :])
                for step in (1e-7 * np.float64(direction), -1e-7 * np.float64(direction))
            )
            slope = np.sum((ahead - behind) / 2e-7 * np.float64(incoming))
            terms = gradients[index] * direction
            assert_close(slope, np.sum(terms), 1e-7, scale=np.sum(np.abs(terms)))

    def directions(self, case, only=None):
        return [
            normal(*np.shape(array), seed=11 + index) if only in (None, index) else None
            for index, array in enumerate(case.inputs)
        ]

    def expected_twice(self, case, dtype="float32", only=None):
        """An incoming gradient, directions, and the reference's `differentiate_twice`."""
        key = (id(case), dtype, only)
        if key not in self._expected_twice:
            incoming, typed = self.expected(case, dtype)[0], self.typed(case, dtype)
            directions = [
                None if direction is None else tf.cast(direction, tensor.dtype)
                for direction, tensor in zip(self.directions(case, only), typed, strict=True)
            ]
            with tf.device("/CPU:0"):
                want = differentiate_twice(
                    lambda *inputs: type(self).reference(*inputs, **case.options),
                    [tf.cast(tensor, tf.float64) for tensor in typed],
                    tf.cast(incoming, tf.float64),
                    directions,
                )
            self._expected_twice[key] = incoming, directions, want
        return self._expected_twice[key]

    def check_twice(self, case, dtype="float32", only=None, wrap=lambda run, inputs: run):
        incoming, directions, want = self.expected_twice(case, dtype, only)
        inputs = self.typed(case, dtype)
        run = wrap(lambda *x: differentiate_twice(self.bind(case), x, incoming, directions), inputs)
        # In half precision, each of an op's terms is rounded before they are added.
        tolerance = 2 * HALF_TOLERANCES[dtype] if dtype in HALF_TOLERANCES else TOLERANCE
        assert_all_close(run(*inputs), want, tolerance, may_cancel=True)

    def test_second_derivatives(self, device, small_example):
        for only in None, *range(len(small_example.inputs)):
            self.check_twice(small_example, only=only)

    def test_second_derivatives_in_half_precision(self, device):
        self.check_twice(self.examples[0], "bfloat16")

    def test_second_derivatives_and_forward_mode_under_xla(self, device):
        example = self.examples[0]
        incoming, directions, want = self.expected_twice(example)
        function, inputs = self.bind(example), self.typed(example)

        def run(*inputs):
            twice = differentiate_twice(function, inputs, incoming, directions)
            return twice + along(function, inputs, directions)[1]

        got = trace(run, inputs, xla=True)(*inputs)
        assert_all_close(got, [*want, want[0]], may_cancel=True)

    def test_second_derivatives_through_a_function_of_unknown_sizes(self, device):
        example = self.examples[0]
        incoming, directions, want = self.expected_twice(example)
        inputs = self.typed(example)
        inner = trace(self.bind(example), inputs, shape=unknown_sizes)
        outer = trace(lambda *x: differentiate_twice(inner, x, incoming, directions), inputs)
        assert_all_close(outer(*inputs), want, may_cancel=True)

    def test_forward_mode(self, device):
        """For one input alone, and over the backward pass as a product with the Hessian."""
        example = self.examples[0]
        incoming, directions, want = self.expected_twice(example, only=0)
        function = self.bind(example)
        _, got = along(lambda *x: differentiate(function, x, incoming), example.inputs, directions)
        assert_all_close(got, want, may_cancel=True)

    def test_vectorizing_needs_no_loop(self, device):
        """Maps over each input in turn, with the gradients for all, as `tape.jacobian` does too."""
        example = self.examples[0]
        incoming, function = self.expected(example)[0], self.bind(example)
        usual = [*self.typed(example), incoming]

        def passes(index, tensor):
            *inputs, incoming = *usual[:index], tensor, *usual[index + 1 :]
            return differentiate(function, inputs, incoming)

        stacks = [tf.stack([x, x[..., ::-1, :] if x.shape.rank > 1 else -x]) for x in usual]
        mapped = trace(
            lambda *stacks: [
                tf.vectorized_map(partial(passes, index), stack, fallback_to_while_loop=False)
                for index, stack in enumerate(stacks)
            ],
            stacks,
        )
        for index, (stack, got) in enumerate(zip(stacks, mapped(*stacks), strict=True)):
            each = [passes(index, tensor) for tensor in stack]
            assert_all_close(got, list(map(tf.stack, zip(*each, strict=True))))
        assert not {"While", "StatelessWhile"} & op_types(mapped)

    def test_each_gradient_alone(self, device, example):
        incoming, want = self.expected(example)
        for index in range(len(example.inputs)):
            _, got = differentiate(self.bind(example), example.inputs, incoming, [index])
            assert_close(got, want[1 + index], name=f"gradient {index}")

    def test_xla(self, device, example):
        self.check(example, wrap=lambda run, inputs: trace(run, inputs, xla=True))

    def test_xla_in_half_precision(self, device):
        self.check(self.examples[0], "bfloat16", lambda run, inputs: trace(run, inputs, xla=True))

    @pytest.mark.parametrize("shape", [unknown_sizes, lambda _: None], ids=["sizes", "rank"])
    def test_unknown_shapes(self, device, shape):
        self.check(self.examples[0], wrap=lambda run, inputs: trace(run, inputs, shape=shape))

    def test_static_shape(self, example):
        graph = trace(self.bind(example), self.typed(example)).get_concrete_function()
        assert graph.structured_outputs.shape.as_list() == self.expected(example)[1][0].shape

    def test_reference_traces_with_an_unknown_batch(self):
        example = self.examples[0]
        traced = trace(
            lambda *inputs: type(self).reference(*inputs, **example.options),
            self.typed(example),
            shape=lambda tensor: [None, *tensor.shape[1:]],
        )
        with tf.device("/CPU:0"):
            assert_close(traced(*example.inputs), self.expected(example)[1][0])

    def test_inside_tf_data(self):
        example = self.examples[0]
        dataset = tf.data.Dataset.from_tensors(tuple(example.inputs)).repeat(4)
        outputs = list(dataset.map(self.bind(example), num_parallel_calls=4))
        assert_close(outputs, [self.expected(example)[1][0]] * 4)

    def is_batched(self, index):
        return self.batched is None or index in self.batched

    @with_and_without_xla
    def test_empty_batch(self, device, xla):
        example = self.examples[0]
        inputs = [x[:0] if self.is_batched(i) else x for i, x in enumerate(self.typed(example))]
        incoming = self.expected(example)[0][:0]
        run = trace(lambda *x: differentiate(self.bind(example), x, incoming), inputs, xla=xla)
        assert_all_close(run(*inputs), [incoming, *map(tf.zeros_like, inputs)])

    @pytest.mark.parametrize("mode", ["eager", "graph", "unknown shapes", "xla"])
    def test_bad_input(self, device, mode, bad_case, pattern):
        inputs = [tf.constant(array) for array in bad_case.inputs]
        run = self.bind(bad_case)
        if mode == "graph":
            run = trace(run, inputs)
        elif mode != "eager":
            run = trace(run, inputs, xla=mode == "xla", shape=lambda _: None)
        with pytest.raises(REFUSALS, match=pattern):
            run(*inputs)

    def test_bad_input_in_float64(self, bad_case, pattern):
        inputs = [tf.constant(array) for array in bad_case.inputs]
        inputs = [tf.cast(x, tf.float64) if x.dtype == tf.float32 else x for x in inputs]
        with pytest.raises(REFUSALS, match=pattern):
            self.bind(bad_case)(*inputs)

    def model(self, example, **layer_arguments):
        inputs = [keras.Input(batch_shape=(None, *array.shape[1:])) for array in example.inputs]
        layer = self.layer(**example.options, **layer_arguments)
        return keras.Model(inputs, layer(inputs))

    def test_layer_saves_and_reloads(self, tmp_path):
        example = self.examples[0]
        want = self.expected(example)[1][0]
        self.model(example).save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert model.output_shape == (None, *want.shape[1:])
        shapes = [array.shape for array in example.inputs]
        assert model.layers[-1].compute_output_shape(shapes) == tuple(want.shape)
        assert_close(model(example.inputs), want)

    def test_layer_follows_the_data_format_of_keras(self, channels_first):
        example = self.examples[0]
        planar = Case([np.moveaxis(array, -1, 1) for array in example.inputs], example.options)
        want = self.expected(example)[1][0].numpy()
        channels = range(-getattr(self.layer, "channel_axes", 1), 0)
        want = np.moveaxis(want, channels, range(1, 1 + len(channels)))
        model = self.model(planar)
        keras.config.set_image_data_format("channels_last")
        model = keras.Model.from_config(model.get_config())  # the format is saved with it
        assert model.output_shape[1:] == want.shape[1:]
        assert_close(model(planar.inputs), want)

    def test_layer_casts_only_features(self, device):
        example = self.examples[0]
        model = self.model(example, dtype="mixed_bfloat16")
        want = self.bind(example)(*self.typed(example, "bfloat16"))
        assert model.outputs[0].dtype == want.dtype.name
        assert_close(model(example.inputs), want, HALF_TOLERANCES["bfloat16"])
