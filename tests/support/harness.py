"""The tests that every op must pass. An op joins by subclassing `OpSuite` with its cases."""

import json
from dataclasses import dataclass, field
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
    bad_cases = ()  # (case, a pattern that its error must hold)

    def __init_subclass__(cls):
        cls._expected = {}

    def pytest_generate_tests(self, metafunc):
        if "example" in metafunc.fixturenames:
            metafunc.parametrize("example", self.examples)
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

    def test_float64_is_computed_in_float32(self):
        example = self.examples[0]
        output = self.bind(example)(*(np.float64(array) for array in example.inputs))
        assert output.dtype == tf.float32
        assert_close(output, self.expected(example)[1][0])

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
