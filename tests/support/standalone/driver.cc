// The C interface that kernels.py calls. Each function returns an error's text, or null.
#include <cuda_runtime.h>

#include <algorithm>
#include <map>

#include "tensorflow/tf_adapter.h"

namespace flowops {

void CheckCuda(cudaError_t result);

namespace {

constexpr double kRotatedBytes = 200e6;  // well past the L2 cache

struct HostTensor {
  Shape shape() const { return Shape(std::vector<int64_t>(dims, dims + rank)); }

  void* data;
  DType type;
  int rank;
  int64_t dims[16];
};

struct Request {
  std::unique_ptr<Plan> MakePlan() const {
    Shapes shapes;
    for (int i = 0; i < input_count; ++i) shapes.push_back(inputs[i].shape());
    return flowops::MakePlan(op, Attributes::Decode(attributes), shapes);
  }

  const char *op, *attributes;
  int input_count, output_count;
  HostTensor inputs[8], outputs[8];
};

std::map<std::string, Schema>& Schemas() {
  static std::map<std::string, Schema> schemas;
  return schemas;
}

// A request's tensors on the GPU. `poison` fills what a kernel must write with NaN.
class DeviceCall : public GpuCall {
 public:
  DeviceCall(const Request& request, const Plan& plan, bool poison) {
    for (int i = 0; i < request.input_count; ++i) {
      const Buffer input = inputs.emplace_back(Allocate(request.inputs[i], false));
      CheckCuda(cudaMemcpy(input.data, request.inputs[i].data, input.bytes(), cudaMemcpyDefault));
    }
    for (int i = 0; i < request.output_count; ++i) {
      outputs.push_back(Allocate(request.outputs[i], poison));
    }
    scratch = Allocate(plan.ScratchBytes(Device::kGpu, inputs[0].type), poison);
  }

  int64_t bytes = 0;

 private:
  void* Allocate(int64_t size, bool poison) {
    void* data = nullptr;
    if (size) CheckCuda(cudaMalloc(&data, size));
    if (size && poison) CheckCuda(cudaMemset(data, 0xff, size));
    bytes += size;
    return owned_.emplace_back(data, cudaFree).get();
  }

  Buffer Allocate(const HostTensor& tensor, bool poison) {
    const int64_t elements = tensor.shape().elements();
    return {Allocate(elements * SizeOf(tensor.type), poison), tensor.type, elements};
  }

  std::vector<std::shared_ptr<void>> owned_;
};

template <class Body>
const char* ErrorOf(Body body) {
  static std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

// The median over replays of one graph that runs every call, per call.
float Milliseconds(const Plan& plan, std::vector<DeviceCall>& calls) {
  const int count = std::max<int>(calls.size(), 10);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaEvent_t start, stop;
  CheckCuda(cudaStreamCreate(&stream));
  CheckCuda(cudaEventCreate(&start));
  CheckCuda(cudaEventCreate(&stop));
  CheckCuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  for (DeviceCall& call : calls) call.stream = stream;
  for (int i = 0; i < count; ++i) RunOnGpu(plan, calls[i % calls.size()]);
  CheckCuda(cudaStreamEndCapture(stream, &graph));
  CheckCuda(cudaGraphInstantiate(&replay, graph, 0));
  std::vector<float> times(5);
  for (float& time : times) {
    CheckCuda(cudaGraphLaunch(replay, stream));  // hides the host's time for the next launch
    CheckCuda(cudaEventRecord(start, stream));
    CheckCuda(cudaGraphLaunch(replay, stream));
    CheckCuda(cudaEventRecord(stop, stream));
    CheckCuda(cudaEventSynchronize(stop));
    CheckCuda(cudaEventElapsedTime(&time, start, stop));
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2] / count;
}

}  // namespace

Schema& AddSchema(const std::string& op_name, Planner planner) {
  AddPlanner(op_name, planner);
  return Schemas()[op_name];
}

#pragma GCC visibility push(default)

// Fills in the shapes and types of the outputs.
extern "C" const char* describe(Request* request) {
  return ErrorOf([&] {
    const Schema& schema = Schemas().at(request->op);
    std::map<std::string, DType> types = {{"float", DType::kFloat32}, {"int32", DType::kInt32}};
    for (int i = 0; i < request->input_count; ++i) {
      types.emplace(schema.input_types.at(i), request->inputs[i].type);
    }
    for (const Shape& shape : request->MakePlan()->OutputShapes()) {
      HostTensor& output = request->outputs[request->output_count];
      output.type = types.at(schema.output_types.at(request->output_count++));
      output.rank = shape.rank();
      std::copy(shape.dims.begin(), shape.dims.end(), output.dims);
    }
  });
}

extern "C" const char* run(const Request* request, bool poison) {
  return ErrorOf([&] {
    const std::unique_ptr<Plan> plan = request->MakePlan();
    const DeviceCall call(*request, *plan, poison);
    RunOnGpu(*plan, call);
    for (int i = 0; i < request->output_count; ++i) {
      const Buffer& output = call.outputs[i];
      CheckCuda(
          cudaMemcpy(request->outputs[i].data, output.data, output.bytes(), cudaMemcpyDefault));
    }
  });
}

extern "C" const char* measure(const Request* request, float* milliseconds) {
  return ErrorOf([&] {
    const std::unique_ptr<Plan> plan = request->MakePlan();
    std::vector<DeviceCall> calls;
    do {
      calls.emplace_back(*request, *plan, false);
    } while (calls.size() < 32 && calls.size() * calls[0].bytes < kRotatedBytes);
    RunOnGpu(*plan, calls[0]);  // loads the kernels
    CheckCuda(cudaDeviceSynchronize());
    *milliseconds = Milliseconds(*plan, calls);
  });
}

#pragma GCC visibility pop

}  // namespace flowops
