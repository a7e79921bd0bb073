#include "kernels/prroi_pool/prroi_pool.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(PrroiPool)
    .Input("features: T")
    .Input("rois: float")
    .Output("pooled: T")
    .Attr("output_size: list(int)")
    .Attr("spatial_scale: float")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(PrroiPoolGrad)
    .Input("features: T")
    .Input("rois: float")
    .Input("gradient: T")
    .Output("features_gradient: T")
    .Output("rois_gradient: float")
    .Attr("output_size: list(int)")
    .Attr("spatial_scale: float")
    .Attr("want_features: bool")
    .Attr("want_rois: bool")
    .Attr(FLOWOPS_FLOAT_TYPE);
