#include "kernels/downsample/downsample.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(Downsample)
    .Input("image: T")
    .Output("means: T")
    .Attr("scale: int")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(DownsampleGrad)
    .Input("gradient: T")
    .Output("image_gradient: T")
    .Attr("scale: int")
    .Attr(FLOWOPS_FLOAT_TYPE);
