import functools
import gc
import itertools
import queue
import threading
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.engine.tiny import CLIP, Tiny, eagerly
from tf_flowops import _engine, geometry, models, viz


def constant_flow(*vector):
    return lambda frames: tf.zeros_like(frames[0][..., :2]) + vector


@pytest.fixture(scope="module")
def tiny():
    return Tiny()


def test_a_model_is_traced_once_and_its_changes_are_seen():
    model = Tiny()
    for guess in (1, 2):
        flow = models.estimate(model, *CLIP[:2], initial_flow=np.full((12, 16, 2), guess))
    assert model.traces.qsize() == 1 and flow.flags.writeable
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
    assert model.traces.qsize() == 5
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
def test_a_stream_gives_every_result_and_encodes_each_frame_once(batch_size, op_determinism):
    def reused_array():
        frame = np.empty_like(CLIP[0])
        for frame[...] in CLIP:
            yield frame

    model = Tiny(counts_frames=True)
    estimator = models.Estimator(model, batch_size=batch_size)
    wanted = {"backward": True, "uncertainty": True, "picture": True, "max_magnitude": 2}
    results = list(estimator.stream(reused_array(), **wanted))
    assert model.encoded.qsize() == 1 + batch_size * -(-6 // batch_size)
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
    faults = {"damaged": damaged(), "frame 7 is": [*CLIP, CLIP[0, 1:]]}
    faults["frame 7 must hold floats in"] = [*CLIP / 255, CLIP[0] / 1]
    for message, frames in faults.items():
        results = estimator.stream(frames)
        assert len(list(itertools.islice(results, 6))) == 6
        with pytest.raises((OSError, ValueError), match=message):
            next(results)


def test_an_endless_stream_reads_little_ahead_and_leaves_no_thread(tiny):
    read = itertools.count()
    results = models.Estimator(tiny, batch_size=1).stream(CLIP[n % 7] for n in read)
    assert len(list(itertools.islice(results, 5))) == 5
    results.close()
    assert next(read) <= 16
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


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_finished_result_does_not_wait_for_the_next_frame(tiny, batch_size):
    camera = queue.SimpleQueue()
    frames = iter(functools.partial(camera.get, timeout=30), None)
    results = models.Estimator(tiny, batch_size=batch_size).stream(CLIP[n] for n in frames)
    camera.put(0)
    for number in 1, 2, 3:
        camera.put(number)
        expected = eagerly(tiny, *CLIP[number - 1 : number + 1])
        np.testing.assert_allclose(next(results).forward, expected, atol=1e-5)
    camera.put(None)
    assert not list(results)


def test_a_live_source_is_read_only_when_asked(tiny):
    readers = []
    frames = (readers.append(threading.current_thread()) or frame for frame in CLIP)
    for pairs, _ in enumerate(models.Estimator(tiny).stream(frames, read_ahead=False), 1):
        assert readers == [threading.current_thread()] * (pairs + 1)
    assert pairs == 6


def test_arrays_may_lie_anywhere_in_memory(tiny):
    floats = np.float32(CLIP[:2]) / 255
    shifted = np.concatenate([np.float32([0]), floats.ravel()])[1:].reshape(floats.shape)
    read_only = np.broadcast_to(CLIP[:2], CLIP[:2].shape)
    for pair in shifted, read_only, np.asfortranarray(floats):
        np.testing.assert_allclose(
            models.estimate(tiny, *pair), eagerly(tiny, *CLIP[:2]), atol=1e-5
        )
    for start in range(0, 64, 7):
        pixels = CLIP.reshape(-1)[start : start + 6].reshape(2, 1, 1, 3)
        flow = models.estimate(lambda frames: frames[1][..., :2], *pixels)
        np.testing.assert_allclose(flow, pixels[1, ..., :2] / 255, atol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_stream_matches_each_frame_with_the_first_both_ways(tiny, batch_size):
    network = _engine.Network(tiny, {"uncertainty": True})
    noted = zip(CLIP, "abcdefg", strict=True)
    steps = _engine.Stream(network, noted, backward=True, from_start=True, batch_size=batch_size)
    for number, step in zip(range(6), steps, strict=True):
        assert (step.number, step.note, step.dtype) == (number, "bcdefg"[number], tf.uint8)
        np.testing.assert_allclose(step.first[0], CLIP[number] / 255, atol=1e-6)
        for flows, source in (step.flows, CLIP[number]), (step.from_start, CLIP[0]):
            pair = source, CLIP[number + 1]
            there, back = eagerly(tiny, *pair), eagerly(tiny, *pair[::-1])
            expected = there, abs(there[..., 0]), back, abs(back[..., 0])
            for field, right in zip(flows, expected, strict=True):
                np.testing.assert_allclose(field[0], right, atol=1e-5)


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
