import csv
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.helpers import full_precision  # noqa: F401
from tests.training import tiny
from tf_flowops import models


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.training.worker", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
    )


@pytest.fixture
def start_workers():
    started = []

    def start_two(listed, folder, fatal_step):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
        for index in (0, 1):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            # The second worker has other first weights, and does not see the chief's folder.
            own = (folder, 0, -1) if index == 0 else (folder.with_name("unused"), 1, fatal_step)
            started.append(start(listed, *own, TF_CONFIG=config))
        return started[-2:]

    yield start_two
    for process in started:
        process.kill()
        process.wait()


def curve(folder, column):
    with (folder / "curve.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file)]


def assert_like_one_device(listed, folder):
    alone, _ = tiny.run(listed, folder.with_name("alone"))
    tiny.assert_same_weights(models.load(folder / "last.keras"), alone)
    assert curve(folder, "step") == [2, 4, 6]
    assert curve(folder, "loss") == pytest.approx(curve(folder.with_name("alone"), "loss"), 1e-3)


def test_two_devices_train_as_one(tmp_path):
    listed = tiny.write_pairs(tmp_path)
    assert start(listed, tmp_path / "run", 0, -1).wait(300) == 0
    assert_like_one_device(listed, tmp_path / "run")


def test_two_workers_train_as_one_and_resume_after_a_kill(tmp_path, start_workers):
    listed, folder = tiny.write_pairs(tmp_path), tmp_path / "run"
    chief, other = start_workers(listed, folder, fatal_step=3)
    assert other.wait(300) == -signal.SIGKILL
    # Left alone, it would take a minute to miss the other's heartbeat.
    chief.kill()
    chief.wait()
    assert curve(folder, "step") == [2]

    assert [worker.wait(300) for worker in start_workers(listed, folder, fatal_step=-1)] == [0, 0]
    assert_like_one_device(listed, folder)
    assert not folder.with_name("unused").exists()
