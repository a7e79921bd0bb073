"""Checks a row's peers against our output, and times them as `benchmarks.timing` times ours."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks.method import FEWEST_GPU_CALLS, Job, Timing, Timings, input_sets, medians_in_turns
from benchmarks.peers import Example
from benchmarks.peers.formulas import PEERS, Peer, channels_first


class PeerTrial:
    def __init__(self, example: Example, gpu: bool, compiled: bool) -> None:
        self.example, self.gpu = example, gpu
        self.device = "cuda" if gpu else "cpu"
        if gpu:
            torch.cuda.init()
        torch.backends.cuda.matmul.allow_tf32 = True  # as TensorFlow's baselines have it
        peers = PEERS[example.op](example) if example.op in PEERS else ()
        self.peers = [(p, _function(p)) for p in peers if compiled or not p.compiled]

    def jobs(self, peer: Peer, function: Callable[..., Any]) -> list[Job]:
        """Forward, and both passes. The output is checked on the way."""

        def forward(*inputs: Tensor) -> list[Tensor]:
            outputs = function(*inputs)
            return outputs if isinstance(outputs, list) else [outputs]

        def both(*tensors: Tensor) -> Any:
            own, incoming = list(tensors[: len(inputs)]), tensors[len(inputs) :]
            for index in self.example.watched:
                own[index] = own[index].detach().requires_grad_()
            outputs, sources = forward(*own), [own[index] for index in self.example.watched]
            gradients = torch.autograd.grad(outputs, sources, incoming, allow_unused=True)
            return [output.detach() for output in outputs], gradients

        inputs = peer.arrange(*(torch.tensor(x, device=self.device) for x in self.example.inputs))
        outputs = forward(*inputs)
        expected = channels_first(torch.tensor(self.example.expected, device=self.device))
        error = float((outputs[0] - expected).norm() / expected.norm())
        if not error < peer.tolerance:
            raise ValueError(f"{peer.name} differs from our {self.example.op} by {error:.2g}")
        return [(forward, inputs), (both, [*inputs, *map(torch.randn_like, outputs)])]

    def each(self, measure: Callable[[list[Job]], Any], all_peers: bool = True) -> dict[str, Any]:
        results = {}
        for peer, function in self.peers:
            if not (all_peers or peer.compiled):
                continue
            with torch.backends.cudnn.flags(**{"enabled": True, "benchmark": True, **peer.cudnn}):
                results[peer.name] = measure(self.jobs(peer, function))
        torch.cuda.empty_cache()
        return results

    def compile(self) -> None:
        """The others wait, so that cuDNN chooses its kernels on an idle GPU."""
        self.each(lambda jobs: [bool(call(*inputs)) for call, inputs in jobs], all_peers=False)

    def time(self) -> Timings:
        if self.gpu:
            return self.each(lambda jobs: [_time_on_gpu(*job) for job in jobs])
        return self.each(lambda jobs: [Timing(ms, None) for ms in medians_in_turns(jobs)])


def _function(peer: Peer) -> Callable[..., Any]:
    if peer.compiled:
        return torch.compile(peer.function, dynamic=False, fullgraph=True)
    return peer.function


def _time_on_gpu(call: Callable[..., Any], inputs: Sequence[Tensor]) -> Timing:
    call(*inputs)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call(*inputs)
    peak = (torch.cuda.max_memory_allocated() - before) / 1e6
    count = input_sets(sum(tensor.nbytes for tensor in inputs))
    sets = [[tensor.clone() for tensor in inputs] for _ in range(count)]
    outputs = collections.deque((call(*copy) for copy in sets), count)
    calls = max(FEWEST_GPU_CALLS, count)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        outputs.extend(call(*sets[index % count]) for index in range(calls))
        torch.cuda.synchronize()
    kernels: dict[str, float] = collections.defaultdict(float)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation:
            kernels[event.name] += event.device_time / 1e3 / calls
    if not kernels:
        raise RuntimeError("PyTorch's profiler saw no GPU work")
    return Timing(sum(kernels.values()), peak, dict(kernels))
