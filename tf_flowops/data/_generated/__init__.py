"""Generated pairs with exact flow, after FlyingChairs and AutoFlow (Sun et al., 2021).

A scene is a stack of flat, textured layers. `layout` places them, `shapes` cuts them out, `paint`
colours them from `textures`, `motion` moves them, `camera` spoils the picture, and `scenes` joins
these steps.

Positions are measured from the frame's centre, in half-diagonals. A property of the layers has the
shape [N, L, 1, 1, 1], and so broadcasts against positions [N, L, frame, H, W].
"""
