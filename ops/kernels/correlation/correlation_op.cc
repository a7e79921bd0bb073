#include "kernels/correlation/correlation.h"
#include "tensorflow/tf_adapter.h"

#define FLOWOPS_CORRELATION_ATTRIBUTES   \
  Attr("kernel_size: list(int)")         \
      .Attr("dilation: list(int)")       \
      .Attr("stride: list(int)")         \
      .Attr("padding: list(int)")        \
      .Attr("patch_size: list(int)")     \
      .Attr("dilation_patch: list(int)") \
      .Attr("first_shift: list(int)")    \
      .Attr("groups: int")               \
      .Attr("mean: bool")                \
      .Attr(FLOWOPS_FLOAT_TYPE)

FLOWOPS_REGISTER_OP(Correlation)
    .Input("first: T")
    .Input("second: T")
    .Output("costs: T")
    .FLOWOPS_CORRELATION_ATTRIBUTES;

FLOWOPS_REGISTER_OP(CorrelationGrad)
    .Input("first: T")
    .Input("second: T")
    .Input("gradient: T")
    .Output("first_gradient: T")
    .Output("second_gradient: T")
    .Attr("want_first: bool")
    .Attr("want_second: bool")
    .FLOWOPS_CORRELATION_ATTRIBUTES;
