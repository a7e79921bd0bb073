"""Records what a release promises: `python -m tests.stored.record` writes this version's folder.

Run it on the oldest supported Python and TensorFlow, since Keras cannot read files of later ones.
Never change an existing folder. Each stands for what users of that version have saved or written.
"""

import inspect
import json
import lzma
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_flowops
from tests.models.helpers import shifted_pairs
from tests.support.harness import normal
from tests.training import tiny
from tf_flowops import cli, io, layers, models
from tf_flowops.compat import addons, prroi, sampler, softsplat


def example_inputs():
    boxes = np.float32([[0, 0.5, 1, 6, 5.5], [1, 2, 0, 7, 7]])
    return [normal(2, 8, 8, 4), normal(2, 8, 8, 4, seed=1), normal(2, 8, 8, 2), boxes]


def model_of_every_layer():
    inputs = first, second, flow, boxes = [keras.Input(x.shape[1:]) for x in example_inputs()]
    planar = [keras.ops.transpose(x, (0, 3, 1, 2)) for x in (first, second, flow)]
    pyramid = layers.CorrelationPyramid(2)([first, second])
    outputs = [
        layers.Correlation(1)([first, second]),
        layers.SpatialCorrelation(patch_size=(1, 2))([first, second]),
        layers.BackwardWarp(border="clamp")([first, flow]),
        layers.Sample()([first, flow]),
        layers.ForwardWarp()(flow),
        layers.Downsample(2)(first),
        layers.Softsplat("softmax")([first, flow, second[..., :1]]),
        layers.PrRoIPool(2)([first, boxes]),
        layers.CorrelationLookup(1)([pyramid, flow]),
        layers.ConvexUpsample(2)([flow, keras.ops.tile(first, (1, 1, 1, 9))]),
        layers.ResizeFlow((4, 6))(flow),
        layers.SparseConv2D(3, 3, sparsity=0.5, algorithm="sparse")(first),
        layers.DeformConv2D(3, 1)([first, flow, second[..., :1]]),
        addons.CorrelationCost(1, 1, 1, 1, 1, "channels_last")([first, second]),
        sampler.SpatialCorrelationSampler(patch_size=2)(*planar[:2]),
        softsplat.ModuleSoftsplat("average")(planar[0], planar[2], None),
        prroi.PrRoIPool2D(2, 2, 1.0)(planar[0], boxes),
    ]
    return keras.Model(inputs, outputs)


def parameters(function):
    """[name, kind, default] for each, with only the presence of a default that is no literal."""

    def default(value):
        literal = value is None or isinstance(value, int | float | str | tuple)
        return (
            "required" if value is inspect.Parameter.empty else repr(value) if literal else "some"
        )

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def public_interface(module=tf_flowops):
    """The parameters of every public function, class and method of ours, by dotted name."""
    interface = {}
    for name in getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"]):
        member, path = getattr(module, name), f"{module.__name__}.{name}"
        home = getattr(member, "__module__", "")
        if inspect.ismodule(member) and member.__name__ == path:
            interface |= public_interface(member)
        elif callable(member) and (hasattr(module, "__all__") or home == module.__name__):
            is_class = inspect.isclass(member)
            function = member.__init__ if is_class else member
            is_ours = getattr(function, "__module__", "").startswith("tf_flowops")
            interface[path] = parameters(function) if is_ours else []  # Keras's own may change
            owners = [c for c in getattr(member, "__mro__", ()) if "tf_flowops" in c.__module__]
            for method, value in (item for owner in owners for item in vars(owner).items()):
                if method[0] != "_" and isinstance(value, classmethod | type(parameters)):
                    interface[f"{path}.{method}"] = parameters(getattr(member, method))
    return interface


def record_run(folder):
    """A run that has taken two steps, on pairs that the test makes again."""
    with tempfile.TemporaryDirectory() as pairs:
        tiny.run(tiny.write_pairs(Path(pairs)), folder, validate=True, changes={"steps": 2})
    (folder / ".lock").unlink(missing_ok=True)


def estimate_clip(folder, scratch, output, *options):
    """Runs the model of the version's run on four frames, which it writes in `scratch`."""
    for number in range(4):
        if not (frame := scratch / f"frames/{number}.png").exists():
            io.write_image(frame, shifted_pairs(16, 24, seed=number)[0][0][0])
    model = folder / "run/last.keras"
    words = ["estimate", frame.parent, "-o", output, "-p", output, "--model", model, *options]
    try:
        cli.main(list(map(str, words)))
    except SystemExit as end:
        return end.code


def record_clip(folder):
    with tempfile.TemporaryDirectory() as scratch:
        assert not estimate_clip(folder, Path(scratch), folder / "clip")


def cascade_flow(model):
    return np.dstack([*map(np.squeeze, model(list(shifted_pairs(21, 30)[0]), uncertainty=True))])


def record_cascade(folder, model):
    """Its weights repeat, so that the file packs well."""
    rng, scales = np.random.default_rng(0), (max(np.std(w), 0.01) for w in model.weights)
    pattern = rng.normal(size=251)
    model.set_weights(
        [
            s * np.resize(np.roll(pattern, rng.integers(251)), w.shape)
            for s, w in zip(scales, model.weights, strict=True)
        ]
    )
    with tempfile.TemporaryDirectory() as scratch:
        model.save(path := Path(scratch, "cascade.keras"))
        (folder / "cascade.keras.xz").write_bytes(lzma.compress(path.read_bytes()))
    np.save(folder / "cascade.npy", cascade_flow(model))


def record(folder):
    folder.mkdir()
    record_run(folder / "run")
    record_clip(folder)
    record_cascade(folder, models.PRESETS["quick"].network())
    model = model_of_every_layer()
    np.savez_compressed(folder / "outputs.npz", *model(example_inputs()))
    model.save(folder / "layers.keras")
    specs = [tf.TensorSpec(x.shape) for x in example_inputs()]
    model.export(folder / "saved_model", input_signature=[specs], verbose=False)
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(public_interface().items()))
    (folder / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(__file__).with_name(tf_flowops.__version__))
