"""What users of each earlier version saved still opens, and what they wrote still runs."""

import json
import lzma
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from tests.stored.record import (
    cascade_flow,
    estimate_clip,
    example_inputs,
    model_of_every_layer,
    public_interface,
)
from tests.support.harness import assert_all_close
from tests.training import tiny
from tf_flowops import io, layers, models, training

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=[path.name for path in VERSIONS])
since_0_2 = pytest.mark.parametrize("folder", VERSIONS[1:], ids=lambda path: path.name)


def test_the_recorded_model_holds_every_layer():
    assert {type(layer).__name__ for layer in model_of_every_layer().layers} >= set(layers.__all__)


@each_version
def test_a_keras_file_opens_whatever_the_data_format_of_keras(device, channels_first, folder):
    outputs = keras.saving.load_model(folder / "layers.keras")(example_inputs())
    assert_all_close(outputs, list(np.load(folder / "outputs.npz").values()))


@each_version
def test_a_saved_model_opens(device, folder):
    model = tf.saved_model.load(folder / "saved_model")
    assert_all_close(model.serve(example_inputs()), list(np.load(folder / "outputs.npz").values()))


@each_version
def test_a_run_resumes_with_its_network_weights_and_optimizer(folder, tmp_path):
    run, listed = shutil.copytree(folder / "run", tmp_path / "run"), tiny.write_pairs(tmp_path)
    with pytest.raises(ValueError, match=r"frozen layers.*its data is labelled"):
        tiny.run(listed, run, changes={"freeze_batch_norm": True, "unsupervised": True})
    assert isinstance(training.resumed(run, training.Recipe())[0], tiny.Tiny)
    if folder.name in ("0.1.0", "0.2.0"):
        assert training.generator_of(run) == "Scenes"

    model, _ = tiny.run(listed, run, model_seed=1, changes={"steps": 2})
    tiny.assert_same_weights(model, models.load(folder / "run/last.keras"))
    before, after = (moments(each / "checkpoint.safetensors") for each in (folder / "run", run))
    assert before <= after

    assert tiny.run(listed, run, validate=True, changes={"steps": 4})[1] == 4
    assert [row["step"] for row in tiny.read_curve(run)] == ["2", "4"]
    assert safetensors.numpy.load_file(run / "checkpoint.safetensors")["optimizer/0"] == 4


@since_0_2
def test_a_cascade_is_what_it_was(folder, tmp_path):
    path = tmp_path / "cascade.keras"
    path.write_bytes(lzma.decompress((folder / "cascade.keras.xz").read_bytes()))
    np.testing.assert_allclose(
        cascade_flow(models.load(path)), np.load(folder / "cascade.npy"), rtol=1e-3, atol=1e-3
    )


@since_0_2
def test_a_clips_folder_resumes_and_refuses_another_job(folder, tmp_path):
    clip, fresh = shutil.copytree(folder / "clip", tmp_path / "clip"), tmp_path / "fresh"
    assert not estimate_clip(folder, tmp_path, fresh)
    # The record names its source by where it lay, and when it was written.
    record, own = (json.loads((each / ".tf-flowops.json").read_text()) for each in (clip, fresh))
    record["job"]["source"] = own["job"]["source"]
    (clip / ".tf-flowops.json").write_text(json.dumps(record))
    kept, _, lost = sorted(clip.glob("*.flo"))
    lost.unlink()
    written = kept.stat().st_mtime_ns
    assert estimate_clip(folder, tmp_path, clip, "--scale", 2)
    assert not estimate_clip(folder, tmp_path, clip)
    assert kept.stat().st_mtime_ns == written
    np.testing.assert_allclose(
        io.read_flow(lost)[0], io.read_flow(folder / "clip" / lost.name)[0], atol=1e-4
    )


def moments(checkpoint):
    arrays = safetensors.numpy.load_file(checkpoint).values()
    return {array.tobytes() for array in arrays if array.dtype == np.float32}


def test_a_damaged_checkpoint_from_before_checksums_is_refused(tmp_path):
    run = shutil.copytree(VERSIONS[0] / "run", tmp_path / "run")
    content = (run / "checkpoint.safetensors").read_bytes()
    (run / "checkpoint.safetensors").write_bytes(content[:-1000] + bytes(1000))
    before = tiny.contents(run)
    with pytest.raises(io.FileFormatError, match="is damaged"):
        tiny.run(tiny.write_pairs(tmp_path), run)
    assert tiny.contents(run) == before


@each_version
def test_every_call_that_worked_still_does(folder):
    current = public_interface()
    for name, promised in json.loads((folder / "interface.json").read_text()).items():
        assert name in current
        if name == "tf_flowops.training.Recipe":  # it leaves some defaults to the network
            usual = training.Recipe().for_model(tiny.Tiny())
            for parameter in current[name][1:]:
                if parameter[0] in ("size", "optimizer", "learning_rate", "weight_decay"):
                    is_open = [parameter[0], parameter[1], "None"] in promised
                    parameter[2] = "None" if is_open else repr(getattr(usual, parameter[0]))
        assert all(parameter in current[name] for parameter in promised), name
        positional = [each for each in promised if each[1].startswith("POSITIONAL")]
        assert current[name][: len(positional)] == positional, name
        added = [each for each in current[name] if each not in promised]
        assert all(default != "required" or "VAR" in kind for _, kind, default in added), name
