"""The command."""

from pathlib import Path
from typing import Annotated

import tensorflow as tf
import typer

from tf_flowops import clips, data, models, training
from tf_flowops.training.blend._lessons import Lessons, loss


def main(
    folder: Annotated[Path, typer.Argument(help="Gets last.keras. A run in it is resumed.")],
    minutes: Annotated[float, typer.Option(help="The run's length by the clock.")] = 2.0,
    model: Annotated[str, typer.Option(help="The model whose flow it learns from.")] = "default",
    init: Annotated[Path | None, typer.Option(help="A blend to go on from.")] = None,
    size: Annotated[tuple[int, int], typer.Option(help="Height and width.")] = (256, 384),
    batch_size: Annotated[int, typer.Option(help="Three frames come from each scene.")] = 12,
) -> None:
    """Trains the network that blends in-between frames, on generated scenes."""
    flow_model = models.load(model)
    if tf.config.get_visible_devices("GPU") and getattr(flow_model, "safe_in_half", False):
        flow_model = flow_model.clone(dtype="mixed_float16")
    recipe = training.Recipe(
        batch_size=batch_size,
        optimizer="muon",
        learning_rate=3e-3 if init else 5e-3,
        weight_decay=0.02,
        loss=loss,
        augmentation=None,
        length_minutes=minutes,
    )
    lessons = Lessons(data.Worlds(size, motion=2.0, effects=0.5), flow_model)
    blend = models.load(init) if init else clips.Blend()
    training.train(blend, lessons, folder, recipe, tensorboard=False)


if __name__ == "__main__":
    typer.run(main)
