import gc
import itertools
import threading
import types
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import full_precision  # noqa: F401
from tf_flowops import geometry, models, viz
from tf_flowops.models._estimator import runner

CLIP = np.random.default_rng(0).integers(0, 256, (7, 12, 16, 3), np.uint8)


class Tiny(keras.Model):
    """Has Cascade's interface, and notes each trace and each frame that it encodes."""

    def __init__(self, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        self.gain = gain
        self.features = keras.layers.Conv2D(2, 3, padding="same", dtype=self.dtype_policy)
        self.features.build([None, None, None, 3])
        self.built = True
        self._notes = notes = type("Notes", (), {})()
        notes.traces, notes.encoded = 0, None

    def encode(self, frames):
        if self._notes.encoded is not None:
            tf.numpy_function(
                lambda n: self._notes.encoded.append(int(n)), [tf.shape(frames)[0]], []
            )
        return [self.features(frames)]

    def match(self, first, second, size, uncertainty=False, initial_flow=None):
        self._notes.traces += 1
        flow = self.gain * tf.cast(first[0] - 2 * second[0], tf.float32)
        flow += 0.0 if initial_flow is None else initial_flow
        return (flow, tf.abs(flow[..., 0])) if uncertainty else flow

    def call(self, inputs, uncertainty=False, initial_flow=None):
        return self.match(*map(self.encode, inputs), None, uncertainty, initial_flow)

    def clone(self, dtype):
        return Tiny(self.gain, dtype=dtype)


def eagerly(model, first, second):
    return model([np.float32(frame[None]) / 255 for frame in (first, second)])[0].numpy()


def constant_flow(*vector):
    return lambda frames: tf.zeros_like(frames[0][..., :2]) + vector


@pytest.fixture(scope="module")
def tiny():
    return Tiny()


def test_a_model_is_traced_once_and_its_changes_are_seen():
    model = Tiny()
    for guess in (1, 2):
        flow = models.estimate(model, *CLIP[:2], initial_flow=np.full((12, 16, 2), guess))
    assert model._notes.traces == 1 and flow.flags.writeable
    np.testing.assert_allclose(flow, eagerly(model, *CLIP[:2]) + 2, atol=1e-5)
    before = models.estimate(model, *CLIP[:2])
    model.set_weights([2 * weight for weight in model.get_weights()])
    np.testing.assert_allclose(models.estimate(model, *CLIP[:2]), 2 * before, atol=1e-5)
    model.gain = 3.0
    np.testing.assert_allclose(models.estimate(model, *CLIP[:2]), 6 * before, atol=1e-5)


def test_ever_changing_sizes_share_a_graph_and_the_model_can_be_freed():
    model = Tiny()
    pairs = [CLIP[:2, :height] for height in range(1, 13)]
    results = list(models.Estimator(model).stream_pairs(pairs))
    assert model._notes.traces == 2
    for pair, result in zip(pairs, results, strict=True):
        np.testing.assert_allclose(result.forward, eagerly(model, *pair), atol=1e-5)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_models_that_cannot_be_traced_and_lists_of_flows_work():
    class NeedsValues(keras.Model):
        def call(self, inputs):
            return [None, tf.constant(inputs[1].numpy()[..., :2])]

    flow = models.estimate(NeedsValues(), *CLIP[:2])
    np.testing.assert_allclose(flow, CLIP[1, ..., :2] / 255, atol=1e-6)


def test_a_stream_goes_through_an_overridden_call():
    class Doubled(Tiny):
        def call(self, inputs):
            return 2 * super().call(inputs)

    model = Doubled()
    (result,) = models.Estimator(model).stream(CLIP[:2])
    np.testing.assert_allclose(result.forward, eagerly(model, *CLIP[:2]), atol=1e-5)


def test_functional_and_lazily_built_models_work():
    class Lazy(keras.Model):
        def build(self, input_shape):
            self.head = keras.layers.Conv2D(2, 1)

        def call(self, inputs):
            return self.head(inputs[0] - inputs[1])

    inputs = [keras.Input(CLIP.shape[1:]) for _ in range(2)]
    flow = keras.layers.Conv2D(2, 1)(keras.layers.Concatenate()(inputs))
    for model in Lazy(), keras.Model(inputs, flow):
        results = list(models.Estimator(model, batch_size=2).stream(CLIP[:4], backward=True))
        np.testing.assert_allclose(results[2].backward, eagerly(model, CLIP[3], CLIP[2]), atol=1e-5)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_stream_gives_every_result_and_encodes_each_frame_once(batch_size):
    def reused_array():
        frame = np.empty_like(CLIP[0])
        for frame[...] in CLIP:
            yield frame

    model = Tiny()
    model._notes.encoded = []
    estimator = models.Estimator(model, batch_size=batch_size)
    wanted = {"backward": True, "uncertainty": True, "picture": True, "max_magnitude": 2}
    results = list(estimator.stream(reused_array(), **wanted))
    assert list(model._notes.encoded) == [1] + [batch_size] * -(-6 // batch_size)
    for (first, second), result in zip(itertools.pairwise(CLIP), results, strict=True):
        np.testing.assert_allclose(result.forward, eagerly(model, first, second), atol=1e-5)
        np.testing.assert_allclose(result.backward, eagerly(model, second, first), atol=1e-5)
        np.testing.assert_array_equal(result.uncertainty, np.abs(result.forward[..., 0]))
        occluded = geometry.occluded_by_consistency(result.forward, result.backward)
        np.testing.assert_array_equal(result.occluded, occluded)
        picture = 255 * viz.flow_to_image(result.forward, max_magnitude=2)
        np.testing.assert_allclose(result.picture, picture, atol=0.51)


def test_a_stream_gives_only_what_is_asked_for_and_the_model_has():
    estimator = models.Estimator(constant_flow(1, 0))
    (result,) = estimator.stream(CLIP[:2], flow=False, picture=True, uncertainty=True)
    assert [name for name, value in result._asdict().items() if value is not None] == ["picture"]
    assert not list(estimator.stream(CLIP[:1])) and not list(estimator.stream([]))


def test_a_clip_may_mix_types_and_channels(tiny):
    grey = CLIP[:5, ..., :1]
    rgb = grey.repeat(3, -1)
    rgba = np.dstack([rgb[3], CLIP[3, ..., 0]])
    mixed = [grey[0, ..., 0], rgb[1] / 255, (np.uint16(rgb[2]) * 257).astype(">u2"), rgba, grey[4]]
    results = models.Estimator(tiny, batch_size=4).stream(mixed)
    for pair, result in zip(itertools.pairwise(rgb), results, strict=True):
        np.testing.assert_allclose(result.forward, eagerly(tiny, *pair), atol=1e-5)


def test_the_pairs_before_a_fault_come_first(tiny):
    def damaged():
        yield from CLIP
        raise OSError("damaged")

    estimator = models.Estimator(tiny, batch_size=4)
    for frames, message in (damaged(), "damaged"), ([*CLIP, CLIP[0, 1:]], "frame 7 is"):
        results = estimator.stream(frames)
        assert len(list(itertools.islice(results, 6))) == 6
        with pytest.raises((OSError, ValueError), match=message):
            next(results)


def test_an_endless_stream_reads_little_ahead_and_leaves_no_thread(tiny):
    read = itertools.count()
    results = models.Estimator(tiny, batch_size=1).stream(CLIP[n % 7] for n in read)
    assert len(list(itertools.islice(results, 5))) == 5
    results.close()
    assert next(read) <= 10
    assert not [thread for thread in threading.enumerate() if "tf_flowops" in thread.name]


def test_scale_gives_the_model_smaller_frames_and_returns_the_original_pixels():
    def model(frames, uncertainty):
        assert frames[0].shape == (1, 6, 8, 3)
        return constant_flow(1, -2)(frames), tf.ones([1, 6, 8])

    flow, uncertainty = models.estimate(model, *CLIP[:2], scale=0.5, uncertainty=True)
    np.testing.assert_allclose(flow, np.tile([2, -4], [12, 16, 1]), atol=1e-5)
    np.testing.assert_allclose(uncertainty, np.full([12, 16], 2), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (constant_flow(np.nan, 0), {}, "NaN"),
        (lambda frames: frames[0][:, 1:, :, :2], {}, r"\[1, 12, 16, 2\], got \(1, 11, 16, 2\)"),
        (lambda frames: frames[0], {"scale": 0.5}, r"\[1, 6, 8, 2\], got \(1, 6, 8, 3\)"),
        (constant_flow(0, 0), {"scale": 0}, "scale must be a positive number"),
        (constant_flow(0, 0), {"scale": 1000}, "16000x12000, past the limit"),
    ],
)
def test_mistakes_are_explained(model, options, message):
    with pytest.raises(ValueError, match=message):
        models.estimate(model, *CLIP[:2], **options)
    with pytest.raises(ValueError, match=message):
        list(models.Estimator(model, **options).stream(CLIP, flow=False))


def test_too_little_memory_ends_the_batches_and_is_then_one_line():
    def fits(count):
        def model(frames):
            if len(frames[0]) > count:
                raise tf.errors.ResourceExhaustedError(None, None, "OOM\nwhen allocating")
            return frames[1][..., :2]

        return models.Estimator(model, batch_size=4).stream(CLIP)

    flows = [result.forward for result in fits(1)]
    np.testing.assert_allclose(flows, CLIP[1:, ..., :2] / 255, atol=1e-6)
    with pytest.raises(
        tf.errors.ResourceExhaustedError, match=r"^too little memory.*16x12.*scale$"
    ):
        list(fits(0))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Lets the CPU use XLA and half precision, and lists the programs that are made."""
    made = []

    class Noted(runner.Program):
        def __init__(self, *arguments, xla=False, half=False, **options):
            made.append("half" if half else "xla" if xla else "graph")
            super().__init__(*arguments, xla=xla, half=half, **options)

    monkeypatch.setattr(runner, "Program", Noted)
    monkeypatch.setattr(runner, "_new_plan", lambda _, __, wishes: runner._Plan(True, wishes.half))
    return made


def test_only_a_long_job_is_compiled_and_half_precision_sees_new_weights(as_on_a_gpu):
    model = Tiny()
    for _ in range(16):
        before = models.estimate(model, *CLIP[:2])
    assert as_on_a_gpu == ["graph"]
    models.estimate(model, *CLIP[:2])
    model.set_weights([-weight for weight in model.get_weights()])
    np.testing.assert_allclose(models.estimate(model, *CLIP[:2]), -before, atol=0.01)
    assert as_on_a_gpu == ["graph", "half"]


def test_a_pair_and_a_stream_of_pairs_share_one_program(as_on_a_gpu):
    estimator = models.Estimator(Tiny())
    flow = estimator(*CLIP[:2])
    (streamed,) = estimator.stream_pairs([CLIP[:2]])
    np.testing.assert_array_equal(streamed.forward, flow)
    assert as_on_a_gpu == ["graph"]


def test_a_job_of_known_length_is_compiled_at_once_or_never(as_on_a_gpu):
    estimator = models.Estimator(Tiny(), half=False, batch_size=1)
    assert len(list(estimator.stream([*CLIP] * 3))) == 20
    assert as_on_a_gpu == ["graph"]
    next(estimator.stream(CLIP, total=1000))
    assert as_on_a_gpu == ["graph", "xla"]


def test_half_precision_is_given_up_when_it_drifts(as_on_a_gpu):
    model = Tiny(gain=1000.0)
    results = list(models.Estimator(model, xla=True, batch_size=2).stream(CLIP))
    assert as_on_a_gpu == ["half", "graph", "xla"]
    for pair, result in zip(itertools.pairwise(CLIP), results, strict=True):
        np.testing.assert_allclose(result.forward, eagerly(model, *pair), atol=5e-3)


def test_half_precision_is_given_up_when_it_overflows_later(as_on_a_gpu):
    model = Tiny()
    models.estimate(model, *CLIP[:2], xla=True)
    model.set_weights([1e6 * weight for weight in model.get_weights()])
    flow = models.estimate(model, *CLIP[:2], xla=True)
    np.testing.assert_allclose(flow, eagerly(model, *CLIP[:2]), atol=5)


@pytest.mark.parametrize(("xla_seconds", "winner"), [(8, "xla"), (12, "graph")])
def test_a_long_job_on_a_cpu_keeps_the_faster_way(monkeypatch, xla_seconds, winner):
    used = []

    class Noted(runner.Program):
        def __init__(self, *arguments, xla=False, **options):
            super().__init__(*arguments, **options)
            self.way = "xla" if xla else "graph"

        def __call__(self, *arguments):
            used.append(self.way)
            return super().__call__(*arguments)

    def clock():
        lucky = 5 * (used.count("graph") > 2)  # one quick batch must not decide
        return 10 * used.count("graph") - lucky + xla_seconds * used.count("xla")

    monkeypatch.setattr(runner, "Program", Noted)
    monkeypatch.setattr(runner, "time", types.SimpleNamespace(perf_counter=clock))
    with tf.device("/CPU:0"):
        list(models.Estimator(Tiny()).stream([*CLIP, *CLIP]))
    assert used == ["graph"] * 4 + ["xla"] * 4 + [winner] * 5


def sliding(shift):
    """Knows that everything moves right by `shift`, in a batch of both directions."""
    return lambda frames: constant_flow(shift, 0)(frames) * [[[[1]]], [[[-1]]]]


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.uint16, 4), (np.float32, 3)])
def test_in_between_frames_keep_their_type_and_channels(dtype, channels):
    scene = np.random.default_rng(0).uniform(0.2, 1, (16, 96, channels))
    scene = (scene * (1 if dtype == np.float32 else np.iinfo(dtype).max)).astype(dtype)
    times = [[0.5], np.arange(9) / 8, [], [0.25]]
    frames = [(scene[:, 24 - 8 * n :][:, :64], times[n]) for n in range(4)]
    for number, result in enumerate(models.Estimator(sliding(8)).interpolate(frames)):
        assert not result.cut
        for time, frame in zip(times[number + 1], result.frames, strict=True):
            assert frame.dtype == dtype
            expected = scene[:, 24 - round(8 * (number + time)) :][:, :64]
            np.testing.assert_allclose(frame[:, 8:-8], expected[:, 8:-8], rtol=1e-5)


def test_a_still_pattern_stays_still_whatever_the_model_finds():
    board = np.uint8(np.indices((32, 32)).__floordiv__(4).sum(0) % 2 * 200)[..., None]
    frames = [(frame, [0.5]) for frame in (board, board, board + 2)]
    same, noisy = (next(r.frames) for r in models.Estimator(sliding(3)).interpolate(frames))
    np.testing.assert_array_equal(same, board)
    np.testing.assert_array_equal(noisy, board + 1)


def test_the_earlier_frame_is_repeated_across_a_cut():
    estimator, frames = models.Estimator(sliding(3)), [(CLIP[0], []), (CLIP[1], [0.3, 0.9])]
    (result,) = estimator.interpolate(frames)
    assert result.cut
    np.testing.assert_array_equal(list(result.frames), [CLIP[0]] * 2)
    (result,) = estimator.interpolate(frames, cuts=False)
    assert not result.cut and (next(result.frames) != CLIP[0]).any()


def test_cascade_streams_what_it_gives_for_each_pair():
    model = models.Cascade(iterations=1)
    results = models.Estimator(model, batch_size=2).stream(
        CLIP[:4], backward=True, uncertainty=True
    )
    frames = np.float32(CLIP[:4]) / 255
    both_ways = [np.vstack([frames[:-1], frames[1:]]), np.vstack([frames[1:], frames[:-1]])]
    flow, uncertainty = model(both_ways, uncertainty=True)
    forward, backward, _, streamed_uncertainty, _ = zip(*results, strict=True)
    np.testing.assert_allclose(forward + backward, flow, atol=1e-3)
    np.testing.assert_allclose(streamed_uncertainty, uncertainty[:3], rtol=1e-3)
