#include "kernels/lookup/merged.h"
#include "kernels/lookup/volume.h"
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

FLOWOPS_REGISTER_OP(MergedLookupGrad)
    .Input("first: T")
    .Input("second: T")
    .Input("layout: T")
    .Input("coords: reads * float")
    .Input("gradient: reads * T")
    .Output("first_gradient: T")
    .Output("second_gradient: T")
    .Attr("reads: int >= 1")
    .Attr("radius: list(int)")
    .Attr("want_first: bool")
    .Attr("want_second: bool")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(VolumeKeys)
    .Input("second: T")
    .Input("layout: T")
    .Output("keys: T")
    .Attr("order: {'fours', 'bands'}")
    .Attr(FLOWOPS_FLOAT_TYPE);

FLOWOPS_REGISTER_OP(VolumeFactor).Input("packed: float").Output("factor: float").Attr("left: bool");

FLOWOPS_REGISTER_OP(VolumeLookup)
    .FLOWOPS_LOOKUP_ARGUMENTS.Input("volume: T")
    .Attr("order: {'packed', 'fours', 'bands'} = 'packed'")
    .Output("costs: T");
