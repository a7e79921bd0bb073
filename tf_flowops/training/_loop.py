"""The training loop. Keras's `fit` can neither resume mid-epoch nor run on several workers."""

import itertools
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from tf_flowops.training._run import Run
from tf_flowops.training._signals import SIGNALS, HeldSignals

# Looking at the loss makes the host wait for a GPU, which then runs out of work.
_GPU_STEPS_PER_LOOK = 20


def _warm_up(run: Run) -> Iterator[tuple[Any, ...]]:
    """Traces the step while the first batch is made.

    Two programs never compile at once: XLA could break a CUDA graph that one is recording.
    """
    batches = zip(*(each.starting_at(run.step) for each in run.batches), strict=True)
    if not run.learner.xla or run.cluster.is_distributed:
        return batches
    with ThreadPoolExecutor() as pool:
        first = pool.submit(next, batches)
        run.learner.trace(first.exception)
    return itertools.chain([first.result()], batches)


def take_steps(run: Run, signals: HeldSignals, time_limit: float) -> None:
    look_every = _GPU_STEPS_PER_LOOK if tf.config.get_visible_devices("GPU") else 1
    timed = run.recipe.length_minutes
    batches = _warm_up(run)
    batch = next(batches)
    run.learner.optimizer.follow_the_clock(run.share_done())
    with signals:
        run.callbacks.begin_step(run.step)
        run.learner.first_step(batch, run.say)
        origin = time.monotonic() - run.seconds
        run.say(f"The first step came after {time.monotonic() - run.started:.0f} s.")
        total, unit = (round(60 * timed), "s") if timed else (run.recipe.steps, "step")
        done = round(total * run.share_done())
        with tqdm(total=total, initial=done, unit=unit, disable=run.is_quiet) as bar:
            while True:
                run.callbacks.end_step(run.step)
                run.step += 1
                due = run.step % run.recipe.checkpoint_every == 0
                stopped = run.cluster.is_alone and (signals.received or run.callbacks.stop)
                if due or stopped or run.step % look_every == 0 or run.share_done() >= 1:
                    if _look(run, signals, batch, due, origin, time_limit, bar):
                        break
                    run.learner.optimizer.follow_the_clock(run.share_done())
                run.callbacks.begin_step(run.step)
                run.learner.step(batch := next(batches))
    if signals.received and run.cluster.is_chief:
        saved = f"stopped the run at step {run.step}, which {run.folder.checkpoint} holds"
        print(f"{signals.received.name} {saved}.", file=sys.stderr)
    elif run.is_stopped:
        run.say(f"A callback stopped the run at step {run.step}.")
    elif run.share_done() < 1:
        run.say("The time is up. Start the run again to go on.")


def _look(
    run: Run,
    signals: HeldSignals,
    batch: Any,
    due: bool,
    origin: float,
    time_limit: float,
    bar: tqdm,
) -> bool:
    """Reports, writes a checkpoint if one is due, and tells whether the run stops."""
    means = run.learner.scores.means()
    run.check_finite([means["loss"]], "the loss")
    now, received = time.monotonic(), [signals.received == each for each in SIGNALS]
    (run.seconds, spent), (run.is_stopped, *received) = run.cluster.agree(
        [now - origin, now - run.started], [run.callbacks.stop, *received]
    )
    signals.received = next(itertools.compress(SIGNALS, received), signals.received)
    ends = run.share_done() >= 1 or run.is_stopped
    pauses = spent > time_limit or any(received)
    if due or ends or pauses:
        row = means | {"step": run.step, "seconds": round(run.seconds, 1)}
        row |= {"learning_rate": run.learner.optimizer.learning_rate()}
        ends_epoch = run.has_callbacks and (due or ends)
        # Whoever sends a signal will not wait long, and validation may have to compile.
        hurried = any(received) and not ends_epoch
        run.save(row, run.cluster.first_replica(batch[0]), hurried, ends_epoch)
        run.learner.scores.reset()
        if ends_epoch:
            run.follow_chief()
    steps = {"step": str(run.step)} if run.recipe.length_minutes else {}
    bar.set_postfix(steps | means | run.results.latest, refresh=False)
    bar.update(round((bar.total or 0) * min(run.share_done(), 1)) - bar.n)
    return ends or pauses or run.is_stopped
