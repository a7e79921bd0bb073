import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from tests.training import own_network, tiny
from tf_flowops import models, training


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.training.worker", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
    )


@pytest.fixture
def start_workers():
    started = []

    def start_two(listed, folder, sent=0):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
        for index in (0, 1):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            # The second worker has other first weights, and does not see the chief's folder.
            own = (folder, 0, 0) if index == 0 else (folder.with_name("unused"), 1, int(sent))
            started.append(start(listed, *own, TF_CONFIG=config))
        return started[-2:]

    yield start_two
    for process in started:
        process.kill()
        process.wait()


def curve(folder, column):
    return [float(row[column]) for row in tiny.read_curve(folder)]


def assert_like_one_device(listed, folder, **options):
    alone, _ = tiny.run(listed, f"{folder}_alone", **options)
    with keras.saving.custom_object_scope({"Subclassed": own_network.Subclassed}):
        tiny.assert_same_weights(models.load(folder / "last.keras"), alone)
    last_loss = curve(Path(f"{folder}_alone"), "loss")[-1]
    assert curve(folder, "loss")[-1] == pytest.approx(last_loss, 1e-3)


def test_two_devices_train_as_one_with_batch_norm_and_with_xla(tmp_path):
    listed = tiny.write_pairs(tmp_path)
    assert start(listed, tmp_path / "run", 0, 0).wait(300) == 0
    assert_like_one_device(listed, tmp_path / "run")
    keras.utils.set_random_seed(0)
    assert_like_one_device(listed, tmp_path / "run_compiled", model=own_network.Subclassed())


def test_two_workers_stop_together_at_a_signal_and_resume_as_one_device(tmp_path, start_workers):
    listed, folder = tiny.write_pairs(tmp_path), tmp_path / "run"
    workers = start_workers(listed, folder, signal.SIGTERM)
    assert [worker.wait(300) for worker in workers] == [128 + signal.SIGTERM] * 2
    assert curve(folder, "step") == [2, 3]

    assert [worker.wait(300) for worker in start_workers(listed, folder)] == [0, 0]
    assert curve(folder, "step") == [2, 3, 4, 6]
    assert_like_one_device(listed, folder)
    assert not folder.with_name("unused").exists()


def test_an_evaluator_is_not_taken_for_the_chief(monkeypatch):
    config = {"cluster": {}, "task": {"type": "evaluator", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    with pytest.raises(ValueError, match="'evaluator', but a run has only a chief and workers"):
        training.default_strategy()
