"""Records what a release promises: `python -m tests.stored.record` writes this version's folder.

Run it on the oldest supported Python and TensorFlow, since Keras cannot read files of later ones.
Never change an existing folder. Each stands for what users of that version have saved or written.
"""

import inspect
import json
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_flowops
from tests.support.harness import normal
from tests.training import tiny
from tf_flowops import layers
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


def record(folder):
    folder.mkdir()
    record_run(folder / "run")
    model = model_of_every_layer()
    np.savez_compressed(folder / "outputs.npz", *model(example_inputs()))
    model.save(folder / "layers.keras")
    specs = [tf.TensorSpec(x.shape) for x in example_inputs()]
    model.export(folder / "saved_model", input_signature=[specs], verbose=False)
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(public_interface().items()))
    (folder / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(__file__).with_name(tf_flowops.__version__))
