#include "kernels/deform_conv/deform_conv.h"
#include "tensorflow/tf_adapter.h"

#define FLOWOPS_DEFORM_CONV_ARGUMENTS    \
  Input("image: T")                      \
      .Input("offsets: float")           \
      .Input("kernel: float")            \
      .Input("mask: float")              \
      .Attr("use_mask: bool")            \
      .Attr("strides: list(int)")        \
      .Attr("dilations: list(int)")      \
      .Attr("padding_before: list(int)") \
      .Attr("padding_after: list(int)")  \
      .Attr("same: bool")                \
      .Attr("groups: int")               \
      .Attr(FLOWOPS_FLOAT_TYPE)

FLOWOPS_REGISTER_OP(DeformConv2D)
    .FLOWOPS_DEFORM_CONV_ARGUMENTS.Input("bias: float")
    .Output("output: T")
    .Attr("use_bias: bool");

FLOWOPS_REGISTER_OP(DeformConv2DGrad)
    .FLOWOPS_DEFORM_CONV_ARGUMENTS.Input("gradient: T")
    .Output("image_gradient: T")
    .Output("offsets_gradient: float")
    .Output("kernel_gradient: float")
    .Output("mask_gradient: float")
    .Attr("want_image: bool")
    .Attr("want_offsets: bool")
    .Attr("want_kernel: bool")
    .Attr("want_mask: bool");
