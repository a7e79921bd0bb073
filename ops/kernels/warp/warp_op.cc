#include "kernels/warp/warp.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(Warp)
    .Input("image: T")
    .Input("positions: float")
    .Output("samples: T")
    .Attr("relative: bool")
    .Attr("border: {'zero', 'clamp'}")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(WarpGrad)
    .Input("image: T")
    .Input("positions: float")
    .Input("gradient: T")
    .Output("image_gradient: T")
    .Output("positions_gradient: float")
    .Attr("relative: bool")
    .Attr("border: {'zero', 'clamp'}")
    .Attr("want_image: bool")
    .Attr("want_positions: bool")
    .Attr(FLOWOPS_FLOAT_TYPE);
