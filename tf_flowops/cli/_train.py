"""`tf-flowops train`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import keras
import tensorflow as tf
import typer

from tf_flowops import data, models, training, tune_xla
from tf_flowops.cli import _data_sets, _options
from tf_flowops.cli._user_code import user_network
from tf_flowops.data.layouts import CHAIRS_SPLIT_FILE
from tf_flowops.models import PRESETS
from tf_flowops.training import Recipe

_DEFAULT_NETWORK = "default"
DataSet = Literal["generated", _data_sets.Labelled, "frames", "video"]

_OWN = "the network's own"
_HELD_OUT_OF_A_VIDEO = range(2, 320, 20)


def train(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The run's folder. A run in it is resumed.")
    ],
    data_set: Annotated[DataSet, typer.Argument()] = "generated",
    path: Annotated[
        Path | None, typer.Argument(help="Its folder or file. For generated, your photographs.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            "-m",
            help=f"{', '.join(PRESETS)}, or your own as MODULE:NAME.",
            show_default=f"the run's own, or else {_DEFAULT_NETWORK}",
        ),
    ] = None,
    init: Annotated[
        str | None, typer.Option(help="Fine-tune this model instead, with batch norm frozen.")
    ] = None,
    modules: _options.Import = None,
    steps: Annotated[
        int | None,
        typer.Option(help="The length of the whole run.", show_default=str(Recipe.steps)),
    ] = None,
    length_minutes: Annotated[
        float | None, typer.Option(help="The length by the clock, in place of --steps.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Stop with a checkpoint after this long.")
    ] = None,
    batch_size: Annotated[int, typer.Option(help="Over all devices.")] = Recipe.batch_size,
    size: Annotated[
        tuple[int, int] | None, typer.Option(help="Height and width.", show_default=_OWN)
    ] = None,
    iterations: Annotated[int | None, typer.Option(help="The model's, while it trains.")] = None,
    optimizer: Annotated[Literal["adamw", "muon"] | None, typer.Option(show_default=_OWN)] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="At its peak.", show_default=_OWN)
    ] = None,
    warmup: Annotated[float, typer.Option(help="The share of steps before it.")] = Recipe.warmup,
    weight_decay: Annotated[float | None, typer.Option(show_default=_OWN)] = None,
    clip_norm: float = Recipe.clip_norm,
    unsupervised: Annotated[
        bool, typer.Option("--unsupervised", help="Ignore labels, as for frames and video.")
    ] = False,
    generated_weight: Annotated[
        float | None,
        typer.Option(
            help="How much to learn from generated pairs too, so as not to forget.",
            show_default="1 for --init without labels, or else 0",
        ),
    ] = None,
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        typer.Option(show_default="bfloat16 on GPUs that have it"),
    ] = None,
    xla: Annotated[bool | None, typer.Option(show_default="on a GPU")] = None,
    split: _data_sets.Split = None,
    render: _data_sets.Render = None,
    motion: Annotated[float, typer.Option(help="Scales generated motion.")] = 1.0,
    effects: Annotated[float, typer.Option(help="Scales generated blur, light and noise.")] = 1.0,
    validation: Annotated[
        tuple[str, Path] | None,
        typer.Option(metavar="DATA_SET PATH", help="Pairs that choose best.keras."),
    ] = None,
    validation_pairs: Annotated[
        int, typer.Option(help="Otherwise, the most pairs to generate or hold out for that.")
    ] = Recipe.validation_pairs,
    checkpoint_every: Annotated[int, typer.Option(help="In steps.")] = Recipe.checkpoint_every,
    seed: int = Recipe.seed,
    tensorboard: bool = True,
) -> None:
    """Trains a model, on generated pairs unless a data set is named."""
    if model and init:
        raise ValueError("--init brings its own network: leave out --model")
    if path is None and data_set != "generated":
        raise ValueError(f"{data_set} needs a path: tf-flowops train {data_set} PATH")
    if steps is not None and length_minutes is not None:
        raise ValueError("--steps and --length-minutes both give the run's length: leave one out")
    recipe = Recipe(
        steps=Recipe.steps if steps is None else steps,
        batch_size=batch_size,
        size=size,
        optimizer=optimizer,
        learning_rate=learning_rate,
        warmup=warmup,
        weight_decay=weight_decay,
        clip_norm=clip_norm,
        iterations=iterations,
        unsupervised=unsupervised or data_set in ("frames", "video"),
        freeze_batch_norm=init is not None,
        precision=precision,
        xla=xla,
        seed=seed,
        checkpoint_every=checkpoint_every,
        validation_pairs=validation_pairs,
        length_minutes=length_minutes,
        fine_tune=init is not None,
        generated_weight=generated_weight,
    )
    strategy = training.default_strategy()
    tune_xla()
    keras.utils.set_random_seed(seed)
    with ThreadPoolExecutor() as pool:  # each of the two takes seconds
        if data_set == "generated":
            textures = pool.submit(data.default_textures, path or True)
        network, recipe = _network(model, init, output, recipe)
    recipe = recipe.for_model(network)
    assert recipe.size

    source: Any
    own: Any
    held_out: Any = validation and _data_sets.find_pairs(*validation)
    if path is None or data_set == "generated":
        source, own = data.default_generators(
            recipe.size,
            textures.result(),
            began_on=training.generator_of(output),
            motion=motion,
            effects=effects,
        )
        held_out = held_out or own
    elif data_set == "video":
        source, own = _video(path, seed, 0 if held_out else validation_pairs)
        held_out = held_out or own
    elif data_set == "chairs" and split is None and (path / CHAIRS_SPLIT_FILE).exists():
        source = data.layouts.flying_chairs(path, "training")
        held_out = held_out or data.layouts.flying_chairs(path, "validation")[:validation_pairs]
    else:
        source = _data_sets.find_pairs(data_set, path, split=split, render=render)
        if not held_out:
            source, held_out = training.hold_out(source, validation_pairs)

    reached = training.train(
        network,
        source,
        output,
        recipe,
        validation=None if held_out == [] else held_out,
        minutes=minutes,
        strategy=strategy,
        tensorboard=tensorboard,
    )
    print(f"{output} is at step {reached}" + ("" if length_minutes else f" of {recipe.steps}"))


def _network(
    name: str | None, init: str | None, folder: Path, recipe: Recipe
) -> tuple[keras.Model, Recipe]:
    if init:
        return models.load(init), recipe
    if name is None:
        own, recipe = training.resumed(folder, recipe)
        return PRESETS[_DEFAULT_NETWORK].network() if own is None else own, recipe
    if ":" in name:
        return user_network(name), recipe
    if name not in PRESETS:
        raise ValueError(
            f"--model must be {', '.join(PRESETS)} or MODULE:NAME, got {name!r}. "
            "A saved model goes after --init"
        )
    return PRESETS[name].network(), recipe


def _video(path: Path, seed: int, most: int) -> tuple[tf.data.Dataset, tf.data.Dataset | None]:
    """The pairs to train on, and those to validate on, which share no frame with them."""
    held = _HELD_OUT_OF_A_VIDEO[:most]
    if not held or sum(1 for _ in data.video(path).take(held[0] + 1)) <= held[0]:
        return data.video(path, shuffle=True, seed=seed), None
    touched = {number + offset for number in held for offset in (-1, 0, 1)}
    rest = data.video(path, shuffle=True, seed=seed, keep=lambda number: number not in touched)
    return rest, data.video(path, keep=held.__contains__).take(len(held))
