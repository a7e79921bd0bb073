#include "kernels/lookup/lookup.h"
#include "tensorflow/tf_adapter.h"

#define FLOWOPS_LOOKUP_ARGUMENTS \
  Input("first: T")              \
      .Input("second: T")        \
      .Input("layout: T")        \
      .Input("coords: float")    \
      .Attr("radius: list(int)") \
      .Attr(FLOWOPS_FLOAT_TYPE)

FLOWOPS_REGISTER_OP(CorrelationLookup).FLOWOPS_LOOKUP_ARGUMENTS.Output("costs: T");

FLOWOPS_REGISTER_OP(CorrelationLookupGrad)
    .FLOWOPS_LOOKUP_ARGUMENTS.Input("gradient: T")
    .Output("first_gradient: T")
    .Output("second_gradient: T")
    .Output("coords_gradient: float")
    .Attr("want_first: bool")
    .Attr("want_second: bool")
    .Attr("want_coords: bool");
