#include "kernels/forward_warp/forward_warp.h"
#include "tensorflow/tf_adapter.h"

FLOWOPS_REGISTER_OP(ForwardWarp).Input("flow: float").Output("density: float");

FLOWOPS_REGISTER_OP(ForwardWarpGrad)
    .Input("flow: float")
    .Input("gradient: float")
    .Output("flow_gradient: float");
