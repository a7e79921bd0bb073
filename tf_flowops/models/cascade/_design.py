"""The sizes of a Cascade's parts."""

import dataclasses

from tf_flowops._core.arguments import integer

_MOST = 1024


@dataclasses.dataclass(frozen=True)
class CascadeDesign:
    """The sizes of a `Cascade`'s parts. Each triple is for the levels at 1/4, at 1/8 and above.

    Attributes:
        stem: the channels of the convolutions at 1/2, of which there may be none.
        channels: of the features and of the recurrent state.
        blocks: the encoder's residual blocks.
        motion_channels: of the encoded costs.
        pyramid_levels, radii: of the lookup.
        updates: at 1/4, 1/8, 1/16, 1/32 and each level above, for 12 `iterations`.
        shared: whether the unit of the levels above also serves 1/8.
        polishes: how often the flow is corrected from the frames' own pixels.
        least_contrast: is added to a frame's contrast before that is divided out.
    """

    stem: tuple[int, ...] = (32, 32)
    channels: tuple[int, ...] = (64, 128, 128)
    blocks: tuple[int, ...] = (2, 2, 1)
    motion_channels: tuple[int, ...] = (48, 96, 96)
    pyramid_levels: tuple[int, ...] = (2, 3, 3)
    radii: tuple[int, ...] = (2, 3, 3)
    updates: tuple[int, ...] = (2, 4, 3, 3, 2)
    shared: bool = True
    polishes: int = 0
    least_contrast: float = 0.025

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if isinstance(field.default, tuple):
                given = getattr(self, field.name)
                sizes = tuple(integer(field.name, size, 1, _MOST) for size in given)
                if field.name != "stem" and len(sizes) != len(field.default):
                    raise ValueError(
                        f"{field.name} must be {len(field.default)} sizes, got {given}"
                    )
                object.__setattr__(self, field.name, sizes)
        integer("polishes", self.polishes, 0, 8)
        if not 0 < self.least_contrast <= 1:
            raise ValueError(
                f"least_contrast must be above 0 and at most 1, got {self.least_contrast}"
            )
        if self.shared and self.unit(1) != self.unit(2):
            raise ValueError(f"a shared unit needs the same sizes at 1/8 and above, got {self}")

    def unit(self, index: int) -> tuple[int, int, int, int]:
        """The sizes that `Level` takes."""
        lookup = self.pyramid_levels[index], self.radii[index]
        return self.channels[index], self.motion_channels[index], *lookup
