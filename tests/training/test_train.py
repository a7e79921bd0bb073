import types

import filelock
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import shifted_pairs
from tests.training import tiny
from tests.training.tiny import read_curve
from tf_flowops import data, io, metrics, models, training
from tf_flowops.training import _loop, _run, _scores


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    return tiny.write_pairs(tmp_path_factory.mktemp("pairs"))


def test_one_cycle_rises_to_its_peak_and_falls_towards_zero():
    rates = training.OneCycle(0.5, 100, warmup=0.1)(np.arange(101)).numpy()
    assert (rates.argmax(), rates.max(), rates[100]) == (10, 0.5, 0)
    assert rates[[0, 55, 99]] == pytest.approx([0.5 / 11, 0.25, 0.5 / 90])


def test_a_length_in_minutes_runs_the_schedule_by_the_clock_over_two_starts(
    listed, tmp_path, monkeypatch
):
    clock, means = [0], _scores.Scores.means

    def a_second_later(learner):
        clock[0] += 1
        return means(learner)

    monkeypatch.setattr(_scores.Scores, "means", a_second_later)
    for module in (_loop, _run):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(_loop, "_GPU_STEPS_PER_LOOK", 1)
    timed = {"length_minutes": 0.2, "warmup": 0.25, "checkpoint_every": 1}
    assert tiny.run(listed, tmp_path, changes=timed, minutes=0.1)[1] < 12
    assert tiny.run(listed, tmp_path, changes=timed)[1] == 12
    assert tiny.run(listed, tmp_path, changes=timed)[1] == 12
    rates = [float(row["learning_rate"]) / 0.02 for row in read_curve(tmp_path)]
    assert rates == pytest.approx([0, 1 / 3, 2 / 3, *np.arange(9, 0, -1) / 9], abs=1e-3)


def test_the_best_model_outlives_worse_checkpoints_of_a_later_start(listed, tmp_path):
    tiny.run(listed, tmp_path, validate=True, tensorboard=True)
    ruinous = {"steps": 8, "learning_rate": 100.0, "precision": "bfloat16"}
    tiny.run(listed, tmp_path, validate=True, changes=ruinous)
    errors = [float(row["validation_epe"]) for row in read_curve(tmp_path)]
    assert len(errors) == 4
    assert errors[-1] > min(errors)

    best = models.load(tmp_path / "best.keras")
    examples = [pair.read() for pair in data.layouts.file_list(listed)[:2]]
    scores = [metrics.end_point_error(t, models.estimate(best, *f), v) for f, t, v in examples]
    assert np.mean(scores) == pytest.approx(min(errors), rel=1e-4)
    assert models.load(tmp_path / "last.keras").dtype_policy.name == "float32"
    assert not keras.saving.load_model(tmp_path / "best.keras").compiled

    (events,) = (tmp_path / "tensorboard").iterdir()
    records = tf.compat.v1.train.summary_iterator(str(events))
    tags = {value.tag for event in records for value in event.summary.value}
    assert tags >= {"loss", "epe", "validation_epe", "learning_rate", "flow"}


def test_divergence_leaves_the_last_good_checkpoint(listed, tmp_path):
    tiny.run(listed, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(training.DivergedError, match="not finite at step 8"):
        tiny.run(listed, tmp_path, changes={"steps": 20, "learning_rate": 1e30})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(OSError, match="another run"):
        tiny.run(listed, tmp_path)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(FileExistsError, match="holds models"):
        tiny.run(listed, tmp_path)


def test_frozen_batch_norm_stays_while_unlabelled_examples_train_the_rest(tmp_path):
    model = tiny.Tiny()
    norm, head = model.norm.get_weights(), model.head.get_weights()
    examples = tf.data.Dataset.from_tensor_slices(shifted_pairs(20, 24, count=3)[:1])
    recipe = training.Recipe(2, 2, (16, 16), unsupervised=True, freeze_batch_norm=True, xla=False)
    training.train(model, examples, tmp_path, recipe, progress=False)
    assert all(map(np.array_equal, model.norm.get_weights(), norm))
    assert not any(map(np.array_equal, model.head.get_weights(), head))

    with pytest.raises(ValueError, match="needs unsupervised training"):
        training.train(model, examples, tmp_path)


def test_generated_batches_follow_the_step_and_warming_up_leaves_no_trace(tmp_path):
    scenes = data.Scenes((16, 16), textures=data.texture_bank(False, count=4, size=16), objects=1)
    settings = {"steps": 2, "batch_size": 2, "seed": 5, "precision": "float32"}
    recipe = training.Recipe(**settings, xla=True, validation_pairs=2)
    model = tiny.Tiny()
    by_hand = training.Recipe(**settings, xla=False).compiled(model)
    training.train(model, scenes, tmp_path, recipe, validation=scenes, progress=False)
    for step in range(2):
        by_hand.train_step(scenes.render((5, step), 2).example())
    tiny.assert_same_weights(model, by_hand)
    assert (tmp_path / "best.keras").exists()


def test_a_mix_validates_on_its_own_assets_with_the_program_that_trains(tmp_path, monkeypatch):
    traces, render = [], tiny.Flat.render
    monkeypatch.setattr(tiny.Flat, "render", lambda *given: traces.append(1) or render(*given))
    source, held = (data.mix([tiny.Flat(shift), tiny.Flat(shift)]) for shift in (0, 300))
    recipe = training.Recipe(1, 2, precision="float32", xla=False, validation_pairs=2)
    training.train(tiny.Tiny(), source, tmp_path, recipe, validation=held, tensorboard=False)
    (row,) = read_curve(tmp_path)
    assert float(row["epe"]) < 10 and float(row["validation_epe"]) > 400
    assert len(traces) == 2
    assert training.generator_of(tmp_path) == "0.5 Flat + 0.5 Flat"


def test_a_damaged_file_is_named(tmp_path):
    listed = tiny.write_pairs(tmp_path, count=1)
    (tmp_path / "0.flo").write_bytes(b"PIEH")
    recipe = training.Recipe(size=(16, 16))
    with pytest.raises(io.FileFormatError, match=r"0\.flo"):
        training.train(tiny.Tiny(), data.layouts.file_list(listed), tmp_path / "run", recipe)


@pytest.mark.parametrize(
    "settings",
    [{"steps": 0}, {"batch_size": 0}, {"size": (4, 64)}, {"precision": "int8"}, {"clip_norm": 0}],
)
def test_a_bad_recipe_is_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        training.Recipe(**settings)


@pytest.mark.slow
@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
@pytest.mark.parametrize(
    ("name", "rate"),
    [("default", 2e-3), ("pwcnet", 4e-4), ("flownetc", 2e-4), ("raft-small-convex", 2e-3)],
)
def test_each_model_fits_eight_generated_pairs_under_xla(name, rate, tmp_path, tf32):
    keras.utils.set_random_seed(0)
    textures = data.texture_bank(False, count=8, size=128)
    example = data.Scenes((128, 128), textures=textures, objects=3).render(0, 8).example()
    pairs, model = tf.data.Dataset.from_tensor_slices(example), models.PRESETS[name].network()
    recipe = training.Recipe(
        800, learning_rate=rate, xla=True, augmentation=None, checkpoint_every=390
    )
    training.train(model, pairs, tmp_path, recipe, tensorboard=False, progress=False)
    true = example[1]
    assert float(read_curve(tmp_path)[-1]["epe"]) < metrics.end_point_error(true, 0 * true) / 4
