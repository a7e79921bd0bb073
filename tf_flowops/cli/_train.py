"""`tf-flowops train`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal

import keras
import typer

from tf_flowops import data, models, training, tune_xla
from tf_flowops.cli import _data_sets, _options, _sources
from tf_flowops.cli._user_code import user_network
from tf_flowops.models import PRESETS
from tf_flowops.training import Recipe

_DEFAULT_NETWORK = "default"
_OWN = "the network's own"


def train(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The run's folder. A run in it is resumed.")
    ],
    data_set: Annotated[_sources.DataSet, typer.Argument()] = "generated",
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
    ema: Annotated[
        float | None,
        typer.Option(help="Validate and save a moving average with this momentum, such as 0.999."),
    ] = None,
    accumulate: Annotated[
        int, typer.Option(help="Update the weights once in this many steps.")
    ] = Recipe.accumulate,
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
    mix: Annotated[
        list[str] | None,
        typer.Option(
            metavar=_sources.MIX_FORM,
            help="Take this share of the pairs from another data set. Repeat it for more.",
        ),
    ] = None,
    stereo: Annotated[
        bool, typer.Option("--stereo", help="Augment a list's pairs as rectified stereo views.")
    ] = False,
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
    parts = _sources.with_mixed(_sources.Part(data_set, path, split, render), mix or ())
    has_labels = {part.has_labels for part in parts}
    if len(has_labels) > 1 and not unsupervised:
        raise ValueError(
            "frames and video have no labels, so a mix with them needs --unsupervised, which "
            "ignores those of the other data sets"
        )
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
        unsupervised=unsupervised or has_labels == {False},
        freeze_batch_norm=init is not None,
        precision=precision,
        xla=xla,
        seed=seed,
        checkpoint_every=checkpoint_every,
        validation_pairs=validation_pairs,
        length_minutes=length_minutes,
        fine_tune=init is not None,
        generated_weight=generated_weight,
        augmentation={"stereo": True} if stereo else {},
        ema=ema,
        accumulate=accumulate,
    )
    strategy = training.default_strategy()
    tune_xla()
    keras.utils.set_random_seed(seed)
    with ThreadPoolExecutor() as pool:  # each of the two takes seconds
        generated = (part for part in parts if part.name == "generated")
        textures = {
            part: pool.submit(data.default_textures, part.path or True) for part in generated
        }
        network, recipe = _network(model, init, output, recipe)
    recipe = recipe.for_model(network)

    def generators(part: _sources.Part) -> tuple[data.Generator, data.Generator]:
        assert recipe.size
        began_on, tiles = training.generator_of(output), textures[part].result()
        return data.default_generators(
            recipe.size, tiles, began_on=began_on, motion=motion, effects=effects
        )

    given = _data_sets.find_pairs(*validation) if validation else None
    source, held_out = _sources.opened(parts, generators, seed, 0 if given else validation_pairs)
    reached = training.train(
        network,
        source,
        output,
        recipe,
        validation=given or held_out,
        minutes=minutes,
        strategy=strategy,
        tensorboard=tensorboard,
    )
    print(f"{output} is at step {reached}" + ("" if length_minutes else f" of {recipe.steps}"))


def _network(
    name: str | None, init: str | None, folder: Path, recipe: Recipe
) -> tuple[keras.Model, Recipe]:
    if init:
        # A preset's name may have stood for other weights when the run began.
        own, _ = training.resumed(folder, recipe, init) if init in PRESETS else (None, None)
        return models.load(init) if own is None else own, recipe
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
