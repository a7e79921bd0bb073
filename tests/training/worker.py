"""One process of a distributed run on the CPU: LIST FOLDER MODEL_SEED STEP_TO_DIE_AT."""

import os
import signal
import sys

import tensorflow as tf

from tests.training import tiny
from tf_flowops import data, training
from tf_flowops.training import _loop

listed, folder, model_seed, fatal_step = sys.argv[1:]
tf.config.set_visible_devices([], "GPU")
check_finite = _loop._Run._check_finite


def die_or_check(run, *arguments):
    if run.step == int(fatal_step):
        os.kill(os.getpid(), signal.SIGKILL)
    check_finite(run, *arguments)


_loop._Run._check_finite = die_or_check
if "TF_CONFIG" in os.environ:
    strategy = training.default_strategy()
else:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        fitted = tiny.Tiny()
        fitted.compile()
    batches = data.file_list(listed).batch(2, drop_remainder=True)
    history = fitted.fit(batches, verbose=0, shuffle=False).history
    assert 0 < history["epe"][0] < 20
tiny.run(listed, folder, model_seed=int(model_seed), validate=True, strategy=strategy)
