"""A run loses no work, and goes on only as what it is."""

import functools
import os
import pathlib
import shutil
import signal

import keras
import pytest
import tensorflow as tf

from tests.training import own_network, tiny
from tests.training.tiny import contents, read_curve
from tf_flowops import data, io, losses, models, training
from tf_flowops.training import _learner, _loop


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    return tiny.write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def unbroken(listed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    tiny.run(listed, folder, validate=True, changes={"steps": 4})
    return folder


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def assert_same_results(folder, other):
    assert contents(folder).keys() == contents(other).keys()
    for name in ("last.keras", "best.keras"):
        tiny.assert_same_weights(models.load(folder / name), models.load(other / name))


class Distilled(losses.FlowLoss):
    reads_frames = True

    def call(self, true, predictions, valid, frames):
        return losses.sequence(true + tf.stop_gradient(self.teacher(frames)), predictions, valid)


def distil(listed, folder, model_seed=0):
    """The callback halves the rate at each checkpoint but the first, and stops at the third."""
    keras.utils.set_random_seed(9)
    teacher = own_network.Lazy()
    optimizer = keras.optimizers.SGD(0.1, 0.5, use_ema=True, gradient_accumulation_steps=2)
    changes = {"steps": 20, "checkpoint_every": 3, "optimizer": optimizer, "learning_rate": None}
    changes |= {"loss": Distilled(teacher=teacher), "augmentation": None, "ema": 0.5}
    teacher([tf.zeros([1, 2, 2, 3])] * 2)
    callbacks = [
        keras.callbacks.ReduceLROnPlateau("val_epe", 0.5, patience=1, min_delta=1e9),
        keras.callbacks.EarlyStopping(min_delta=1e9, patience=2),
    ]
    source = data.mix([data.file_list(listed), tiny.Flat(1, (20, 24))], [2, 1])
    keras.utils.set_random_seed(model_seed)
    options = {"validate": True, "callbacks": callbacks, "model": own_network.Lazy(2)}
    return tiny.run(listed, folder, source=source, changes=changes, **options)


def test_a_run_that_is_killed_at_any_write_ends_as_an_unbroken_one(listed, tmp_path, monkeypatch):
    # A kill leaves what is on the disk at that moment, which is copied just before each rename.
    folder, kills, replace = tmp_path / "whole", [], pathlib.Path.replace

    def copy_then_replace(partial, target):
        if target.parent == folder:
            kills.append((target.name, shutil.copytree(folder, tmp_path / str(len(kills)))))
        return replace(partial, target)

    monkeypatch.setattr(pathlib.Path, "replace", copy_then_replace)
    monkeypatch.setitem(keras.saving.get_custom_objects(), "Lazy", own_network.Lazy)
    whole, _ = distil(listed, folder)
    writes = ["checkpoint.safetensors", "last.keras", "best.keras", "checkpoint.safetensors"]
    assert [name for name, _ in kills[:5]] == [*writes, "curve.csv"]
    rates = [float(row["learning_rate"]) for row in read_curve(folder)]
    assert rates == pytest.approx([0.1, 0.1, 0.05])
    for number, (_, killed) in enumerate(kills):
        # Once there is a checkpoint, the weights that the model is made with do not matter.
        resumed, reached = distil(listed, killed, model_seed=number)
        assert reached == 9
        tiny.assert_same_weights(resumed, whole)
        assert_same_results(killed, folder)
        for column in ("step", "loss", "validation_epe"):
            ours, theirs = ([float(row[column]) for row in read_curve(f)] for f in (killed, folder))
            assert ours == pytest.approx(theirs, 1e-3)


def test_a_checkpoint_reaches_the_disk_before_it_takes_the_old_ones_place(
    listed, tmp_path, monkeypatch
):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(set(contents(tmp_path))))
    tiny.run(listed, tmp_path, changes={"steps": 1})
    assert "checkpoint.safetensors" not in seen[0]
    assert "checkpoint.safetensors" in seen[1]


@pytest.mark.parametrize(
    ("sent", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_finishes_the_step_and_writes_a_checkpoint(
    sent, ending, listed, unbroken, tmp_path, monkeypatch, capsys, request
):
    first_step = _learner.Learner.first_step
    handler = signal.default_int_handler if sent == signal.SIGINT else signal.SIG_DFL
    request.addfinalizer(functools.partial(signal.signal, sent, signal.signal(sent, handler)))

    def interrupted(*arguments):
        signal.raise_signal(sent)
        first_step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(ending):
        patch.setattr(_learner.Learner, "first_step", interrupted)
        tiny.run(listed, tmp_path, validate=True, changes={"steps": 4})
    assert f"{sent.name} stopped the run at step 1" in capsys.readouterr().err
    assert signal.getsignal(sent) == handler
    resumed, _ = tiny.run(listed, tmp_path, model_seed=1, changes={"steps": 4})
    tiny.assert_same_weights(resumed, models.load(unbroken / "last.keras"))


def test_missing_and_stale_models_are_written_again(listed, unbroken, finished):
    (finished / "best.keras").unlink()
    tiny.Tiny().save(finished / "last.keras")
    tiny.run(listed, finished, validate=True, changes={"steps": 4})
    assert contents(finished) == contents(unbroken)


@pytest.mark.parametrize("damage", ["zeros", "one bit", "cut off"])
def test_a_damaged_checkpoint_is_refused_and_replaces_nothing(damage, listed, finished):
    content = bytearray((finished / "checkpoint.safetensors").read_bytes())
    half = len(content) // 2
    if damage == "one bit":
        content[half] ^= 1
    else:
        content[half:] = bytes(len(content) - half if damage == "zeros" else 0)
    (finished / "checkpoint.safetensors").write_bytes(content)
    before = contents(finished)
    with pytest.raises(io.FileFormatError, match="is damaged"):
        tiny.run(listed, finished)
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": "muon"}, "its optimizer is adamw, not muon"),
        ({"ema": 0.9}, "its optimizer is adamw, not adamw with an EMA"),
        ({"freeze_batch_norm": True}, "other frozen layers"),
        ({"unsupervised": True}, "its data is labelled pairs, not unlabelled frames"),
        ({"loss": losses.EndPoint()}, "its loss is Sequence, not EndPoint"),
        ({"loss": losses.Sequence(0.5)}, "its loss has gamma 0.8, not 0.5"),
        ({"fine_tune": True}, "started from random weights, not from trained weights"),
    ],
)
def test_another_run_is_refused_by_what_differs(changes, message, listed, finished):
    before = contents(finished)
    with pytest.raises(ValueError, match=message):
        tiny.run(listed, finished, changes=changes)
    assert contents(finished) == before


def test_another_network_start_or_finished_data_set_is_refused(listed, finished, tmp_path):
    tiny.Tiny().save(tmp_path / "other.keras")
    with pytest.raises(ValueError, match=r"from random weights, not from .*other\.keras"):
        tiny.run(listed, finished, model=models.load(tmp_path / "other.keras"))
    with pytest.raises(ValueError, match="its network is a Tiny, not a Functional"):
        tiny.run(listed, finished, model=own_network.functional())
    with pytest.raises(ValueError, match="finished on other pairs"):
        training.train(
            tiny.Tiny(), data.layouts.file_list(listed)[1:], finished, training.Recipe(4)
        )
    assert tiny.run(listed, finished, model=models.load(finished / "last.keras"))[1] == 6


def test_a_run_that_is_out_of_time_resumes_with_the_states_of_its_random_layers(
    listed, tmp_path, monkeypatch
):
    monkeypatch.setattr(_loop, "_GPU_STEPS_PER_LOOK", 1)

    def run(folder, activation="relu", **options):
        keras.utils.set_random_seed(0)
        model = own_network.functional(activation)
        return tiny.run(listed, tmp_path / folder, model=model, **options)

    whole, _ = run("whole")
    assert run("parts", minutes=1e-9)[1] == 1
    with pytest.raises(ValueError, match="activation of Conv2D 1 'relu', not 'tanh'"):
        run("parts", "tanh")
    resumed, reached = run("parts")
    assert reached == 6
    tiny.assert_same_weights(resumed, whole)
    seconds = [float(row["seconds"]) for row in read_curve(tmp_path / "parts")]
    assert seconds == sorted(seconds)
