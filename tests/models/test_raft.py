import json

import numpy as np
import pytest
import safetensors.numpy

from tests.models.helpers import shifted_pairs
from tests.support.external import external
from tf_flowops import io, models


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(external("raft/expected.npz")))


@pytest.fixture(scope="module")
def frames(expected):
    return [expected[name][None].astype(np.float32) / 255 for name in ("image1", "image2")]


@pytest.fixture(scope="module")
def small():
    return models.load(external("raft/raft-small.safetensors"))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """The made-up weights that the expected outputs were computed with."""
    rng, tensors = np.random.RandomState(0), {}
    for key, shape in json.loads(external("raft/full-shapes.json").read_text()).items():
        uniform = rng.uniform(-1, 1, shape)
        if len(shape) == 4:
            tensors[key] = np.float32(uniform * np.sqrt(3 / np.prod(shape[1:])))
        else:
            tensors[key] = np.float32(key.endswith(("weight", "running_var")) + 0.1 * uniform)
    tensors["cnet.norm1.num_batches_tracked"] = np.array(7)
    tensors["cnet.layer2.0.downsample.1.bias"] = tensors["cnet.layer2.0.norm3.bias"]
    path = tmp_path_factory.mktemp("raft") / "full.safetensors"
    safetensors.numpy.save_file({f"module.{key}": value for key, value in tensors.items()}, path)
    return models.load(path)


@pytest.mark.parametrize(("size", "iterations"), [("small", 12), ("full", 4)])
def test_outputs_match_the_authors(size, iterations, request, expected, frames):
    model = request.getfixturevalue(size)
    for name, encoder in (("fnet", model.feature_encoder), ("cnet", model.context_encoder)):
        features = encoder(2 * frames[0] - 1)[0]
        np.testing.assert_allclose(features, expected[f"{size}_{name}"], atol=1e-3)
    flows = model.predictions(frames, iterations=iterations)
    assert len(flows) == iterations
    for flow, count in ((flows[0], 1), (flows[-1], iterations), (model(frames, iterations=1), 1)):
        np.testing.assert_allclose(flow[0], expected[f"{size}_flow_{count}"], atol=0.01)


def test_a_first_guess_of_any_size_is_the_starting_point(small, expected):
    first, second = expected["image1"][:, 24:195], expected["image1"][:, :171]
    guess = np.tile(np.float32([24, 0]), [*first.shape[:2], 1])

    def error(**options):
        flow = models.estimate(small, first, second, iterations=1, **options)
        return np.median(np.linalg.norm(flow - guess, axis=-1))

    assert error(initial_flow=guess) < error() / 2 < error(initial_flow=-guess) / 4
    at_a_third = guess[::3, ::3] / 3
    assert error(initial_flow=at_a_third) == pytest.approx(error(initial_flow=guess), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iterations": 0}, "iterations must be between 1 and 1000"),
        ({"initial_flow": np.zeros((2, 8, 8, 2))}, r"initial_flow must have shape \[1, H, W, 2\]"),
    ],
)
def test_bad_options_are_refused(small, frames, options, message):
    with pytest.raises(ValueError, match=message):
        small(frames, **options)


def test_pytorch_checkpoint_holds_the_same_weights(small, tmp_path):
    torch = pytest.importorskip("torch")
    loaded = models.load(external("raft/raft-small.pth"))
    for ours, theirs in zip(loaded.get_weights(), small.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)

    torch.save({"weight": tmp_path}, tmp_path / "object.pth")
    (tmp_path / "cut.pth").write_bytes(external("raft/raft-small.pth").read_bytes()[:5000])
    (tmp_path / "empty.pth").touch()
    for name in ("object.pth", "cut.pth", "empty.pth"):
        with pytest.raises(io.FileFormatError, match=name):
            models.load(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fnet.conv1.bias": None}, "it has no fnet.conv1.bias"),
        ({"fnet.conv1.bias": np.zeros(3, "f")}, r"shape \(3,\), not \(32,\)"),
        ({"att.weight": np.zeros(3, "f")}, "no place for its att.weight"),
    ],
)
def test_another_networks_checkpoint_is_refused(change, message, tmp_path):
    tensors = safetensors.numpy.load_file(external("raft/raft-small.safetensors")) | change
    path = tmp_path / "other.safetensors"
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, path)
    with pytest.raises(io.FileFormatError, match=message):
        models.load(path)


@pytest.mark.parametrize("name", ["model.keras", "model.safetensors", "model.onnx"])
def test_a_missing_or_foreign_file_is_named(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=name):
        models.load(tmp_path / name)
    (tmp_path / name).write_text("These are not weights.")
    with pytest.raises(io.FileFormatError, match=name):
        models.load(tmp_path / name)


@pytest.mark.parametrize("name", ["raft_small", "raft_large"])
def test_torchvisions_state_dicts_give_torchvisions_flow(name, tmp_path):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    torch.manual_seed(0)
    theirs = getattr(torchvision.models.optical_flow, name)().eval()
    for tensor in theirs.state_dict().values():
        if tensor.ndim == 1:  # norms start all alike
            tensor += 0.1 * torch.rand_like(tensor)
    torch.save(theirs.state_dict(), tmp_path / "raft.pth")
    frames = shifted_pairs(128, 136)[0]
    with torch.no_grad():
        flows = theirs(*(torch.tensor(2 * x - 1).permute(0, 3, 1, 2) for x in frames), 2)
    ours = models.load(tmp_path / "raft.pth")(frames, iterations=2)
    np.testing.assert_allclose(ours, flows[-1].permute(0, 2, 3, 1), atol=2e-3)
