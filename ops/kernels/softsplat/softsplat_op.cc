#include "kernels/softsplat/softsplat.h"
#include "tensorflow/tf_adapter.h"

#define FLOWOPS_SPLAT_MODE "mode: {'sum', 'average', 'linear', 'softmax'}"
#define FLOWOPS_SPLAT_DENOMINATOR "denominator: {'exact', 'addeps', 'zeroeps', 'clipeps'}"

FLOWOPS_REGISTER_OP(Softsplat)
    .Input("image: T")
    .Input("flow: float")
    .Input("metric: float")
    .Output("splatted: T")
    .Output("totals: float")
    .Attr(FLOWOPS_SPLAT_MODE)
    .Attr(FLOWOPS_SPLAT_DENOMINATOR)
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(SoftsplatGrad)
    .Input("image: T")
    .Input("flow: float")
    .Input("metric: float")
    .Input("splatted: float")
    .Input("totals: float")
    .Input("gradient: T")
    .Output("image_gradient: T")
    .Output("flow_gradient: float")
    .Output("metric_gradient: float")
    .Attr(FLOWOPS_SPLAT_MODE)
    .Attr(FLOWOPS_SPLAT_DENOMINATOR)
    .Attr("want_image: bool")
    .Attr("want_flow: bool")
    .Attr("want_metric: bool")
    .Attr(FLOWOPS_FLOAT_TYPE);
