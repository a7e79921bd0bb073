"""Random calls of every raw op, from tame to absurd, that none of Python's checks have seen."""

import itertools
import math
import random
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tf_flowops._native import raw_ops

OPS = sorted(name.removeprefix("FlowOps") for name in dir(raw_ops) if name.startswith("FlowOps"))
MOST_ELEMENTS, MOST_TAPS = 40_000, 1_000_000  # a valid call that is larger is passed over

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33)
ODD_SIZES = (0, 0, 0, 64, 129, 257, 1025, 4099)
LARGE = (9, 16, 31, 65, 255, 256, 257, 1024, 4096, 2**14, 2**23, 2**24)
ABSURD = (0, -1, -3, -(2**24), 2**24 + 1, 2**31 - 1, -(2**31), 2**32 + 1, 2**63 - 1, -(2**63))
ODD_FLOATS = (np.nan, np.inf, -np.inf, 1e30, -1e30, 3e38, -3e38, 2**31, -(2**31), 2**24, 1e-40, -1)
ODD_INTS = (-1, 0, 1, 1000, 2**31 - 1, -(2**31))


class Dice(random.Random):
    """Draws what a user might pass, or with probability `wildness` what nobody should."""

    def __init__(self, seed, *, wildness):
        super().__init__(seed)
        self.wildness = wildness
        # Extremes that cancel, such as a huge stride and padding, pass the checks.
        self.favourite = self.choice(LARGE)

    def slips(self):
        return self.random() < self.wildness

    def size(self, most=math.inf):
        if self.slips():
            return self.choice([*ODD_SIZES, self.favourite])
        return self.choice([size for size in SIZES if size <= most])

    def image(self):
        return [self.size(3), self.size(), self.size(), self.size()]

    def number(self, low, high):
        if not self.slips():
            return self.randint(low, high)
        return self.choice([self.favourite] * 3 + [self.choice(LARGE), self.choice(ABSURD)])

    def pair(self, low, high):
        return [self.number(low, high), self.number(low, high)]


# A recipe takes the dice and the op's flags and modes. It gives the inputs' shapes, and the other
# attributes. A gradient op uses its forward op's, with `gradient` shaped like the first output.


def convex_upsample(dice, _):
    flow, factor = dice.image(), dice.number(1, 8)
    return {"flow": flow, "mask": [*flow[:3], 9 * factor**2]}, {"factor": factor}


def correlation(dice, _):
    image, groups, pointwise = dice.image(), dice.number(1, 2), dice.random() < 0.5
    image[3] *= groups
    return {"first": image, "second": image}, {
        "kernel_size": dice.pair(1, 1 if pointwise else 3),
        "dilation": dice.pair(1, 2),
        "stride": dice.pair(1, 1 if pointwise else 3),
        "padding": dice.pair(0, 0) if pointwise else dice.pair(-1, 4),
        "patch_size": dice.pair(1, 9),
        "dilation_patch": dice.pair(1, 2),
        "first_shift": dice.pair(-9, 2),
        "groups": groups,
    }


def deform_conv(dice, flags):
    groups, offset_groups, size = dice.number(1, 2), dice.size(3), dice.pair(1, 3)
    image = [*dice.image()[:3], dice.size(9) * offset_groups * groups]
    kernel = [*size, image[3] // (groups or 1), dice.size() * groups]
    shapes = {"image": image, "kernel": kernel, "bias": [kernel[3] * flags["use_bias"]]}
    options = convolution_window(dice) | {"groups": groups}
    unknown = {"offsets": None, "mask": None}
    inferred = infer("DeformConv2D", shapes | unknown, flags | options) or [[1, 1, 1]]
    mask = [*inferred[0][:3], offset_groups * math.prod(size)]
    shapes |= {"offsets": [*mask[:3], 2 * mask[3]], "mask": mask if flags["use_mask"] else [0]}
    return shapes, options


def convolution_window(dice):
    return {
        "strides": dice.pair(1, 3),
        "dilations": dice.pair(1, 3),
        "padding_before": dice.pair(0, 4),
        "padding_after": dice.pair(0, 4),
    }


def downsample(dice, _):
    (batch, height, width, channels), scale = dice.image(), dice.number(1, 12)
    return {"image": [batch, height * scale, width * scale, channels]}, {"scale": scale}


def forward_warp(dice, _):
    return {"flow": [*dice.image()[:3], 2]}, {}


def pyramid(dice, _):
    image, any_grid = dice.image(), dice.choice([False, True])
    like = [*image[:1], dice.size(), dice.size(), *image[3:]] if any_grid else image
    return {"features": image, "like": like}, {
        "any_grid": any_grid,
        "levels": dice.number(1, 5),
        "pool": dice.pair(1, 2),
    }


def correlation_lookup(dice, _):
    maps, options = pyramid(dice, _)
    first, _ = infer("Pyramid", {**maps, "features": maps["like"]}, {**options, "levels": 1}) or (
        [1],
        [0],
    )
    second, layout = infer("Pyramid", maps, options) or ([1], [0])
    coords = [*maps["like"][:3], 2]
    shapes = {"first": first, "second": second, "layout": layout, "coords": coords}
    return shapes, {"radius": dice.pair(0, 4)}


def volume_factor(dice, _):
    return {"packed": correlation_lookup(dice, _)[0]["second"]}, {}


def volume_keys(dice, _):
    return correlation_lookup(dice, _)[0], {}


def volume_lookup(dice, modes):
    shapes, options = correlation_lookup(dice, modes)
    batch, height, width, _ = shapes["coords"]
    if modes["order"] == "packed":
        volume = [batch, *(-(-[*shapes[x], 0, 0][2] // 8) * 8 for x in ("first", "second"))]
    else:
        *leading, columns, _ = (infer("VolumeKeys", shapes, modes) or [[1, 1]])[0]
        volume = [*leading, (4 if modes["order"] == "bands" else height) * width, columns]
    return shapes | {"volume": volume}, options


def prroi_pool(dice, _):
    scale = float(dice.choice(ODD_FLOATS)) if dice.slips() else dice.choice([0.25, 1.0, 3.0])
    shapes = {"features": dice.image(), "rois": [dice.size(), 5]}
    return shapes, {"output_size": dice.pair(1, 7), "spatial_scale": scale}


def softsplat(dice, modes):
    image = dice.image()
    metric = [*image[:3], 1] if modes["mode"] in ("linear", "softmax") else [0]
    return {"image": image, "flow": [*image[:3], 2], "metric": metric}, {}


def sparse_kernel(dice, _, groups=1):
    size, channels, filters = dice.pair(1, 4), dice.size(), dice.size() * groups
    dense = [*size, channels, filters]
    stored = [dice.randint(0, min(abs(math.prod(dense)), 3000))]
    shapes = {"kernel": dense, "row_starts": [filters + 1], "columns": stored, "values": stored}
    return shapes, {"kernel_size": size, "kernel_channels": channels, "filters": filters}


def sparse_conv(dice, flags):
    groups = dice.number(1, 2)
    shapes, options = sparse_kernel(dice, flags, groups)
    shapes["image"] = [*dice.image()[:3], options["kernel_channels"] * groups]
    shapes["bias"] = [options["filters"] * flags["use_bias"]]
    return shapes, options | convolution_window(dice) | {"groups": groups}


def warp(dice, flags):
    image = dice.image()
    if "cubic" not in flags.get("interpolation", "") and dice.random() < 0.3:
        image.insert(1, dice.size(5))
    points = image[1:-1] if flags["relative"] else [dice.size() for _ in range(dice.randint(0, 3))]
    return {"image": image, "positions": [image[0], *points, len(image) - 2]}, {}


def worlds(dice, _):
    side = 2 ** dice.randint(1, 4)
    shapes = {"atlas": [dice.size(3), 4 * side**2 // 3], "seeds": [dice.size(2)]}
    options = {
        name: dice.choice(ODD_FLOATS) if dice.slips() else 1 for name in ("motion", "effects")
    }
    return shapes | {"times": [dice.size(3)]}, options | {"size": dice.pair(1, 12)}


RECIPES = {
    "ConvexUpsample": convex_upsample,
    "Correlation": correlation,
    "CorrelationLookup": correlation_lookup,
    "DeformConv2D": deform_conv,
    "Downsample": downsample,
    "ForwardWarp": forward_warp,
    "PrroiPool": prroi_pool,
    "Pyramid": pyramid,
    "RenderWorlds": worlds,
    "Softsplat": softsplat,
    "SparseConv2D": sparse_conv,
    "SparseKernelToDense": sparse_kernel,
    "SparseKernelValues": sparse_kernel,
    "VolumeFactor": volume_factor,
    "VolumeKeys": volume_keys,
    "VolumeLookup": volume_lookup,
    "Warp": warp,
    "WarpLabels": warp,
}


def schema(op):
    return op_def_registry.get(f"FlowOps{op}")


def invoke(op, tensors, options):
    """The op's outputs. It is given those of `tensors` and `options` that it takes."""
    given = {**tensors, **options}
    given |= {
        part.name: [given[part.name]] * 2 for part in schema(op).input_arg if part.number_attr
    }
    names = [part.name for part in (*schema(op).input_arg, *schema(op).attr)]
    outputs = getattr(raw_ops, f"FlowOps{op}")(**{n: given[n] for n in names if n in given})
    return list(tf.nest.flatten(outputs))


def trace(op, shapes, options):
    """The outputs' shapes, according to the shape function."""
    with tf.Graph().as_default():
        inputs = {
            argument.name: tf.raw_ops.Placeholder(
                dtype=argument.type or tf.float32, shape=shapes[argument.name]
            )
            for argument in schema(op).input_arg
        }
        return [output.shape for output in invoke(op, inputs, options)]


def infer(op, shapes, options):
    try:
        return [shape.as_list() for shape in trace(op, shapes, options)]
    except (ValueError, TypeError, OverflowError):
        return None


@dataclass
class Call:
    op: str
    shapes: dict
    options: dict
    dtype: str
    odd_values: bool  # whether some values are NaN, huge or bad indices
    outputs: list | None  # their shapes, or None if the shape function refuses the call

    def tensors(self, seed=0):
        rng = np.random.default_rng(seed)
        arrays = {
            name: rng.normal(size=shape) * (4 if name in ("flow", "positions", "coords") else 1)
            for name, shape in self.shapes.items()
        }
        if self.outputs is not None and "rois" in arrays:
            rois = arrays["rois"] = np.abs(arrays["rois"]) * [1, 4, 4, 12, 12]
            rois[:, 0] = rng.integers(-1, self.shapes["features"][0], len(rois))
        if self.outputs is not None and "columns" in arrays:
            width = math.prod(self.options["kernel_size"]) * self.options["kernel_channels"]
            filters, stored = self.options["filters"], len(arrays["columns"])
            cells = np.sort(rng.choice(width * filters, min(stored, width * filters), False))
            arrays["row_starts"] = np.searchsorted(cells // width, np.arange(filters + 1))
            arrays["columns"] = np.resize(cells % width, stored)
        tensors = {}
        for argument in schema(self.op).input_arg:
            array, dtype = arrays[argument.name], tf.as_dtype(argument.type or self.dtype)
            if self.odd_values and rng.random() < 0.7:
                odd = rng.choice(ODD_INTS if dtype.is_integer else ODD_FLOATS, array.shape)
                array = np.where(rng.random(array.shape) < rng.choice([0.02, 0.3, 1]), odd, array)
            with np.errstate(over="ignore"):
                tensors[argument.name] = tf.constant(np.asarray(array, dtype.as_numpy_dtype))
        return tensors

    def run(self, tensors):
        return invoke(self.op, tensors, self.options)


def fits(shape):
    spans = math.prod(filter(None, shape))  # NumPy limits even an empty array
    return min(shape, default=0) >= 0 and math.prod(shape) <= MOST_ELEMENTS and spans < 2**56


def draw(op, dice):
    """A call, or None if it would be slow."""
    forward = op.removesuffix("Grad").removesuffix("Grad").replace("Merged", "Correlation")
    options = {}
    for attribute in (*schema(forward).attr, *schema(op).attr):
        if attribute.type == "bool":
            options[attribute.name] = dice.random() < 0.6
        elif attribute.type == "string":
            options[attribute.name] = dice.choice(attribute.allowed_values.list.s).decode()
    shapes, numbers = RECIPES[forward](dice, options)
    options |= numbers
    if not all(fits(shapes[argument.name]) for argument in schema(forward).input_arg):
        return None
    if op != forward:
        results = infer(forward, shapes, options) or itertools.repeat([1])
        outputs = dict(zip((out.name for out in schema(forward).output_arg), results, strict=False))
        shapes |= outputs | {"gradient": next(iter(outputs.values()))}
        shapes["direction"] = shapes.get("positions")
    shapes = {argument.name: list(shapes[argument.name]) for argument in schema(op).input_arg}

    misshapen = dice.slips()
    if misshapen:
        shape = shapes[dice.choice(list(shapes))]
        start = dice.randint(0, len(shape))
        shape[start : start + dice.choice([0, 1, 1, 9])] = [dice.size()] * dice.randint(0, 1)
    lists = [name for name, value in options.items() if isinstance(value, list)]
    if lists and dice.slips() and dice.slips():
        options[dice.choice(lists)] = [1] * dice.choice([0, 1, 3])
    if not all(map(fits, shapes.values())):
        return None

    outputs = infer(op, shapes, options)
    if outputs is not None:
        largest = max(map(math.prod, [*shapes.values(), *outputs]))
        taps = largest * math.prod(options.get("kernel_size", []))
        if largest > MOST_ELEMENTS or taps > MOST_TAPS:
            return None
    dtype = dice.choice(["float32", "float32", "float16", "bfloat16"])
    odd_values = misshapen or (dice.wildness > 0 and dice.random() < 0.6)
    return Call(op, shapes, options, dtype, odd_values, outputs)


def calls(op, seed, wildness=(0.03, 0.1, 0.2)):
    """Endless calls, the same ones for the same seed."""
    for index in itertools.count():
        if call := draw(op, Dice(f"{op} {seed} {index}", wildness=wildness[index % len(wildness)])):
            yield call
