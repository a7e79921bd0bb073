#include "kernels/convex_upsample/convex_upsample.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(ConvexUpsample)
    .Input("flow: float")
    .Input("mask: T")
    .Output("upsampled: float")
    .Attr("factor: int")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(ConvexUpsampleGrad)
    .Input("flow: float")
    .Input("mask: T")
    .Input("gradient: float")
    .Output("flow_gradient: float")
    .Output("mask_gradient: T")
    .Attr("factor: int")
    .Attr("want_flow: bool")
    .Attr("want_mask: bool")
    .Attr(FLOWOPS_FLOAT_TYPE);
