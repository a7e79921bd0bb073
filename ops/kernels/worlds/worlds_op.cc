#include "kernels/worlds/worlds.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(RenderWorlds)
    .Input("atlas: float")
    .Input("seeds: int32")
    .Input("times: float")
    .Output("frames: float")
    .Output("flow: float")
    .Output("sight: int32")
    .Attr("size: list(int)")
    .Attr("motion: float")
    .Attr("effects: float");
