#include "kernels/warp/warp.h"
#include "tensorflow/tf_adapter.h"

// PyTorch's bicubic is "sharp_bicubic", and its reflection about the outer edges "symmetric".
constexpr char kWarpBorder[] = "border: {'zero', 'clamp', 'reflect', 'wrap', 'symmetric'}";
constexpr char kWarpInterpolation[] =
    "interpolation: {'bilinear', 'nearest', 'bicubic', 'sharp_bicubic'} = 'bilinear'";

FLOWOPS_REGISTER_OP(Warp)
    .Input("image: T")
    .Input("positions: float")
    .Output("samples: T")
    .Attr("relative: bool")
    .Attr(kWarpBorder)
    .Attr(kWarpInterpolation)
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(WarpGrad)
    .Input("image: T")
    .Input("positions: float")
    .Input("gradient: T")
    .Output("image_gradient: T")
    .Output("positions_gradient: float")
    .Attr("relative: bool")
    .Attr(kWarpBorder)
    .Attr(kWarpInterpolation)
    .Attr("want_image: bool")
    .Attr("want_positions: bool")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(WarpLabels)
    .Input("image: int32")
    .Input("positions: float")
    .Output("samples: int32")
    .Attr("relative: bool")
    .Attr(kWarpBorder);

FLOWOPS_REGISTER_OP(WarpGradGrad)
    .Input("image: float")
    .Input("positions: float")
    .Input("gradient: float")
    .Input("direction: float")
    .Output("image_gradient: float")
    .Output("positions_gradient: float")
    .Output("gradient_gradient: float")
    .Attr("relative: bool")
    .Attr("border: {'zero', 'clamp'}")
    .Attr("want_image: bool")
    .Attr("want_positions: bool")
    .Attr("want_gradient: bool");
