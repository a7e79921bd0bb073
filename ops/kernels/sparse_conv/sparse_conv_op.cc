#include "kernels/sparse_conv/sparse_conv.h"
#include "tensorflow/tf_adapter.h"

#define FLOWOPS_SPARSE_ROWS           \
  Input("row_starts: int32")          \
      .Input("columns: int32")        \
      .Attr("kernel_size: list(int)") \
      .Attr("kernel_channels: int")   \
      .Attr("filters: int")

#define FLOWOPS_SPARSE_CONV_ATTRIBUTES   \
  Attr("strides: list(int)")             \
      .Attr("dilations: list(int)")      \
      .Attr("padding_before: list(int)") \
      .Attr("padding_after: list(int)")  \
      .Attr("same: bool")                \
      .Attr("groups: int")               \
      .Attr(FLOWOPS_FLOAT_TYPE)

FLOWOPS_REGISTER_OP(SparseKernelToDense)
    .Input("values: float")
    .FLOWOPS_SPARSE_ROWS.Output("kernel: float");

FLOWOPS_REGISTER_OP(SparseKernelValues)
    .Input("kernel: float")
    .FLOWOPS_SPARSE_ROWS.Output("values: float");

FLOWOPS_REGISTER_OP(SparseConv2D)
    .Input("image: T")
    .FLOWOPS_SPARSE_ROWS.Input("values: float")
    .Input("bias: float")
    .Output("output: T")
    .Attr("use_bias: bool")
    .Attr("relu: bool")
    .FLOWOPS_SPARSE_CONV_ATTRIBUTES;

FLOWOPS_REGISTER_OP(SparseConv2DGrad)
    .Input("image: T")
    .FLOWOPS_SPARSE_ROWS.Input("values: float")
    .Input("gradient: T")
    .Output("image_gradient: T")
    .Output("values_gradient: float")
    .Attr("want_image: bool")
    .Attr("want_values: bool")
    .FLOWOPS_SPARSE_CONV_ATTRIBUTES;
