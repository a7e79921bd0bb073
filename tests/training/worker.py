"""One process of a distributed run on the CPU: LIST FOLDER MODEL_SEED SIGNAL_AT_STEP_3."""

import os
import sys

import keras
import tensorflow as tf

from tests.training import own_network, tiny
from tf_flowops import data, training
from tf_flowops.training import _run

listed, folder, model_seed, sent = sys.argv[1:]
tf.config.set_visible_devices([], "GPU")
check_finite = _run.Run.check_finite


def signal_and_check(run, values, what):
    if run.step == 3 and what == "the loss" and int(sent):
        os.kill(os.getpid(), int(sent))
    check_finite(run, values, what)


_run.Run.check_finite = signal_and_check
if "TF_CONFIG" in os.environ:
    strategy = training.default_strategy()
else:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        fitted = own_network.Lazy(8)
        fitted.compile(training.Muon())
        normed = tiny.Tiny()
        normed.compile()
    batches = data.file_list(listed).batch(2, drop_remainder=True)
    for model in (fitted, normed):
        assert 0 < model.fit(batches, verbose=0, shuffle=False).history["epe"][0] < 20

    keras.utils.set_random_seed(0)
    options = {"model": own_network.Subclassed(), "changes": {"xla": True}, "strategy": strategy}
    tiny.run(listed, f"{folder}_compiled", **options)
tiny.run(
    listed,
    folder,
    model_seed=int(model_seed),
    validate=True,
    strategy=strategy,
    callbacks=[keras.callbacks.History()],
)
