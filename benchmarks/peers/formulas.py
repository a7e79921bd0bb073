"""The peers of each op. A peer gets the layout that suits it, and converting to that is free."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import Example


def channels_first(tensor: Tensor) -> Tensor:
    return tensor.movedim(-1, 1)


def planar(*tensors: Tensor) -> list[Tensor]:
    return [channels_first(tensor).contiguous() for tensor in tensors]


@dataclass(frozen=True)
class Peer:
    name: str
    function: Callable[..., Any]
    arrange: Callable[..., Sequence[Tensor]] = planar  # from our inputs to its own, one for one
    # The relative error that it may have against our output. Most may use TF32.
    tolerance: float = 2e-3
    compiled: bool = False
    cudnn: dict[str, bool] = field(default_factory=dict)

    def with_compile(self) -> "Peer":
        return replace(self, name="torch.compile", compiled=True)


def _windows(maps: Tensor, reach: int, step: int) -> Tensor:
    """A view [..., K, K, H, W] of the maps, shifted by each displacement."""
    height, width = maps.shape[-2:]
    return functional.pad(maps, [reach] * 4).unfold(-2, height, step).unfold(-2, width, step)


class _Correlation(torch.autograd.Function):
    """Its gradients are gathers, which compile to far faster code than autograd's scatters."""

    @staticmethod
    def forward(context: Any, first: Tensor, second: Tensor, reach: int, step: int) -> Tensor:
        context.save_for_backward(first, second)
        context.window = reach, step
        return (first[:, :, None, None] * _windows(second, reach, step)).mean(1).flatten(1, 2)

    @staticmethod
    def backward(context: Any, incoming: Tensor) -> Any:
        (first, second), (reach, step) = context.saved_tensors, context.window
        side = 2 * reach // step + 1
        costs = incoming.unflatten(1, (side, side)) / first.shape[1]
        to_first = (costs[:, None] * _windows(second, reach, step)).sum((2, 3))
        # Each displacement's costs, moved to the pixel of `second` that they read.
        moved = _windows(costs.flip(1, 2), reach, step)
        moved = moved.diagonal(dim1=1, dim2=3).diagonal(dim1=1, dim2=2).permute(0, 3, 4, 1, 2)
        to_second = (moved[:, None] * _windows(first, reach, step)).sum((2, 3))
        return to_first, to_second, None, None


def correlation(example: Example) -> Iterator[Peer]:
    reach = example.options.get("max_displacement", 4)
    step = example.options.get("displacement_stride", 1)
    yield Peer("", lambda a, b: _Correlation.apply(a, b, reach, step)).with_compile()


def _pixel_grid(flow: Tensor) -> Tensor:
    axes = [torch.arange(size, device=flow.device) for size in flow.shape[1:-1]]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)


def backward_warp(example: Example) -> Iterator[Peer]:
    mode = example.options.get("interpolation", "bilinear")
    sample = partial(functional.grid_sample, mode=mode, align_corners=True)

    def arrange(image: Tensor, flow: Tensor, interleaved: bool) -> list[Tensor]:
        last = torch.tensor(flow.shape[-2:0:-1], device=flow.device) - 1
        grid = 2 * (_pixel_grid(flow) + flow) / last - 1
        return [channels_first(image) if interleaved else planar(image)[0], grid]

    # PyTorch's cubic has a = -0.75 where ours has -0.5: the same work, for other numbers.
    tolerance = 0.15 if mode == "bicubic" else 2e-3
    plain = mode == "bilinear" and example.inputs[0].ndim == 4
    for layout, interleaved in (("", False), (", channels last", True)):
        own = Peer(f"grid_sample{layout}", sample, partial(arrange, interleaved=interleaved))
        own = replace(own, tolerance=tolerance, cudnn={"enabled": False})
        yield own
        if plain and torch.cuda.is_initialized():
            yield replace(own, name=f"cuDNN's {own.name}", cudnn={})
        if interleaved and len(example.watched) == 2:
            yield own.with_compile()


def _softmax_splat(image: Tensor, flow: Tensor, metric: Tensor) -> Tensor:
    batch, height, width, channels = image.shape
    mass = metric.exp()
    values = torch.cat([image * mass, mass], -1)
    near = flow.detach().floor()
    (left, top), (across, down) = (
        (near.long() + _pixel_grid(flow)).unbind(-1),
        (flow - near).unbind(-1),
    )
    first_row = height * torch.arange(batch, device=flow.device)[:, None, None]
    sums = values.new_zeros(batch * height * width, channels + 1)
    for y, along_y in ((top, 1 - down), (top + 1, down)):
        for x, along_x in ((left, 1 - across), (left + 1, across)):
            weight = along_y * along_x * ((y >= 0) & (y < height) & (x >= 0) & (x < width))
            target = (first_row + y.clamp(0, height - 1)) * width + x.clamp(0, width - 1)
            sums.index_add_(0, target.flatten(), (weight[..., None] * values).flatten(0, 2))
    sums = sums.view(batch, height, width, channels + 1)
    return channels_first(sums[..., :-1] / sums[..., -1:].clamp_min(1e-30))


def softsplat(example: Example) -> Iterator[Peer]:
    scatter = Peer("PyTorch's index_add", _softmax_splat, lambda *inputs: inputs)
    yield from (scatter, scatter.with_compile())


def downsample(example: Example) -> Iterator[Peer]:
    pool = partial(functional.avg_pool2d, kernel_size=example.options["scale"])
    yield Peer("avg_pool2d", pool)
    yield Peer("avg_pool2d, channels last", pool, lambda image: [channels_first(image)])


def convex_upsample(example: Example) -> Iterator[Peer]:
    factor = example.options["factor"]

    def upsample(flow: Tensor, mask: Tensor) -> Tensor:
        neighbours = _windows(factor * flow, 1, 1).flatten(2, 3)
        weights = mask.unflatten(1, (9, factor**2)).softmax(1)
        fine = (neighbours[:, :, :, None] * weights[:, None]).sum(2)
        return functional.pixel_shuffle(fine.flatten(1, 2), factor)

    eager = Peer("PyTorch's softmax and sum", upsample)
    yield from (eager, eager.with_compile())


def _look_up(first: Tensor, second: Tensor, *coords: Tensor) -> list[Tensor]:
    batch, channels, height, width = first.shape
    volume = (first.flatten(2).mT / channels**0.5) @ second.flatten(2)
    levels = [volume.view(-1, 1, height, width)]
    while len(levels) < 4:
        levels.append(functional.avg_pool2d(levels[-1], 2))
    steps = torch.arange(-4.0, 5, device=first.device)
    window = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)
    spans = [2 / (first.new_tensor(level.shape[:1:-1]) - 1) for level in levels]

    def read(centres: Tensor) -> Iterator[Tensor]:
        for index, (level, span) in enumerate(zip(levels, spans, strict=True)):
            grid = torch.addcmul(window * span - 1, centres.view(-1, 1, 1, 2), span / 2**index)
            costs = functional.grid_sample(level, grid, align_corners=True)
            yield costs.view(batch, height, width, -1)

    return [channels_first(torch.cat(list(read(centres)), -1)) for centres in coords]


def lookup(example: Example) -> Iterator[Peer]:
    def arrange(first: Tensor, second: Tensor, *coords: Tensor) -> list[Tensor]:
        return [*planar(first, second), *coords]

    # On a CPU, the volume of a 1080p frame takes minutes and most of the memory.
    if torch.cuda.is_initialized() or example.inputs[0][..., 0].size < 20_000:
        yield Peer("PyTorch's all-pairs volume", _look_up, arrange, cudnn={"enabled": False})


def sparse_conv2d(example: Example) -> Iterator[Peer]:
    def convolve(image: Tensor, values: Tensor, kernel: Tensor) -> Tensor:
        return functional.conv2d(image, kernel, padding=1)

    def arrange(image: Tensor, values: Tensor, kernel: Tensor, layout: Any) -> list[Tensor]:
        image, kernel = channels_first(image), kernel.permute(3, 2, 0, 1)
        return [
            image.contiguous(memory_format=layout),
            values,
            kernel.contiguous(memory_format=layout),
        ]

    last = partial(arrange, layout=torch.channels_last)
    first = partial(arrange, layout=torch.contiguous_format)
    if torch.cuda.is_initialized():  # each in the layout that is faster for it
        yield Peer("dense cuDNN, TF32", convolve, last)
        yield Peer("dense cuDNN, float32", convolve, first, cudnn={"allow_tf32": False})
    else:
        yield Peer("dense conv2d", convolve, first)
        yield Peer("dense conv2d, channels last", convolve, last)


def deform_conv2d(example: Example) -> Iterator[Peer]:
    if not importlib.util.find_spec("torchvision"):
        return
    from torchvision import ops

    def arrange(image: Tensor, offsets: Tensor, kernel: Tensor, mask: Tensor) -> list[Tensor]:
        image, offsets, mask = planar(
            image, offsets.unflatten(-1, (-1, 2)).flip(-1).flatten(-2), mask
        )
        return [image, offsets, kernel.permute(3, 2, 0, 1).contiguous(), mask]

    def convolve(image: Tensor, offsets: Tensor, kernel: Tensor, mask: Tensor) -> Tensor:
        return ops.deform_conv2d(image, offsets, kernel, padding=(1, 1), mask=mask)

    yield Peer("torchvision", convolve, arrange)


PEERS: dict[str, Callable[[Example], Iterator[Peer]]] = {
    "backward_warp": backward_warp,
    "convex_upsample": convex_upsample,
    "correlation": correlation,
    "CorrelationPyramid": lookup,
    "deform_conv2d": deform_conv2d,
    "downsample": downsample,
    "softsplat": softsplat,
    "sparse_conv2d": sparse_conv2d,
}
