#include "kernels/lookup/pyramid.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(Pyramid)
    .Input("features: T")
    .Input("like: T")
    .Output("packed: T")
    .Output("layout: T")
    .Attr("levels: int")
    .Attr("pool: list(int)")
    .Attr("any_grid: bool = false")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(PyramidGrad)
    .Input("gradient: T")
    .Input("layout: T")
    .Output("features_gradient: T")
    // Only its own gradient reads these, since forward mode may forget the layout's shape.
    .Attr("levels: int = 1")
    .Attr("pool: list(int) = [1, 1]")
    .Attr(FLOWOPS_FLOAT_TYPE);
