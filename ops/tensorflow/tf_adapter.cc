#include "tensorflow/tf_adapter.h"

#include "tensorflow/core/platform/tensor_float_32_utils.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/tf_bridge.h"

#ifdef FLOWOPS_CUDA
#include "xla/stream_executor/stream.h"
#endif

namespace flowops {
namespace {

namespace tf = tensorflow;

Buffer ToBuffer(const tf::Tensor& tensor) {
  const int64_t elements = tensor.NumElements();
  return {elements ? tensor.data() : nullptr, ToDType(tensor.dtype()), elements};
}

template <Device device>
class Kernel final : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* context)
      : OpKernel(context), attributes_(ReadAttributes(tf::AttrSlice(context->def()))) {}
  static tf::OpKernel* Make(tf::OpKernelConstruction* context) { return new Kernel(context); }

  void Compute(tf::OpKernelContext* context) override {
    const absl::Status status = Guard([&] { PlanAndRun(context); });
    OP_REQUIRES_OK(context, status);
  }

 private:
  void PlanAndRun(tf::OpKernelContext* context) const {
    Call call;
    Shapes input_shapes;
    for (int i = 0; i < context->num_inputs(); ++i) {
      call.inputs.push_back(ToBuffer(context->input(i)));
      input_shapes.push_back(ToShape(context->input(i).shape()));
    }
    const std::unique_ptr<Plan> plan =
        MakePlan(type_string(), WithSwitches(attributes_), input_shapes);

    for (const Shape& shape : plan->OutputShapes()) {
      tf::TensorShape tensor_shape;
      tf::Tensor* output;
      OP_REQUIRES_OK(context, tf::TensorShape::BuildTensorShape(shape.dims, &tensor_shape));
      OP_REQUIRES_OK(context, context->allocate_output(call.outputs.size(), tensor_shape, &output));
      call.outputs.push_back(ToBuffer(*output));
    }
    tf::Tensor scratch;
    if (const int64_t bytes = plan->ScratchBytes(device, call.inputs[0].type)) {
      OP_REQUIRES_OK(context, context->allocate_temp(tf::DT_UINT8, {bytes}, &scratch));
      call.scratch = scratch.data();
    }

    if constexpr (device == Device::kCpu) {
      tf::thread::ThreadPool* pool = context->device()->tensorflow_cpu_worker_threads()->workers;
      const auto schedule = [pool](std::function<void()> work) { pool->Schedule(std::move(work)); };
      RunOnCpu(*plan, {call, {pool->NumThreads(), schedule}});
    } else {
#ifdef FLOWOPS_CUDA
      void* stream = context->op_device_context()->stream()->platform_specific_handle().stream;
      RunOnGpu(*plan, {call, stream});
#endif
    }
  }

  const Attributes attributes_;
};

// An InferenceContext gives attributes only by name.
Attributes AttributesOf(const char* op_name, tf::shape_inference::InferenceContext* context) {
  tf::AttrValueMap values;
  for (const auto& attribute : tf::OpRegistry::Global()->LookUp(op_name)->op_def.attr()) {
    const tf::AttrValue* value;
    const bool given = context->GetAttr(attribute.name(), &value).ok();
    values[attribute.name()] = given ? *value : attribute.default_value();
  }
  return WithSwitches(ReadAttributes(tf::AttrSlice(&values)));
}

void InferShapes(const char* op_name, tf::shape_inference::InferenceContext* context) {
  Shapes inputs(context->num_inputs());
  for (int i = 0; i < context->num_inputs(); ++i) {
    const tf::shape_inference::ShapeHandle input = context->input(i);
    inputs[i].known_rank = context->RankKnown(input);
    for (int axis = 0; axis < context->Rank(input); ++axis) {
      inputs[i].dims.push_back(context->Value(context->Dim(input, axis)));
    }
  }
  int index = 0;
  for (const Shape& shape :
       MakePlan(op_name, AttributesOf(op_name, context), inputs)->OutputShapes()) {
    std::vector<tf::shape_inference::DimensionHandle> dims;
    for (int64_t size : shape.dims) dims.push_back(context->MakeDim(size));
    context->set_output(index++,
                        shape.known_rank ? context->MakeShape(dims) : context->UnknownShape());
  }
}

}  // namespace

Attributes ReadAttributes(tf::AttrSlice node) {
  Attributes attributes;
  for (const auto& [name, value] : node) {
    if (name[0] == '_') continue;  // TensorFlow's own annotations
    const auto kind = value.value_case();
    if (kind == tf::AttrValue::kI) attributes.SetInts(name, {value.i()});
    if (kind == tf::AttrValue::kB) attributes.SetInts(name, {value.b()});
    if (kind == tf::AttrValue::kF) attributes.SetFloat(name, value.f());
    if (kind == tf::AttrValue::kS) attributes.SetString(name, value.s());
    if (kind == tf::AttrValue::kList) {
      attributes.SetInts(name, {value.list().i().begin(), value.list().i().end()});
    }
  }
  return attributes;
}

Attributes WithSwitches(Attributes attributes) {
  attributes.SetInts("deterministic", {tf::OpDeterminismRequired()});
  attributes.SetInts("tf32", {tf::tensor_float_32_execution_enabled()});
  return attributes;
}

DType ToDType(tf::DataType type) {
  if (type == tf::DT_FLOAT) return DType::kFloat32;
  if (type == tf::DT_HALF) return DType::kFloat16;
  if (type == tf::DT_BFLOAT16) return DType::kBFloat16;
  if (type == tf::DT_INT32) return DType::kInt32;
  Refuse("no kernel takes ", tf::DataTypeString(type));
}

Shape ToShape(const tf::TensorShape& shape) {
  const auto sizes = shape.dim_sizes();
  return Shape(std::vector<int64_t>(sizes.begin(), sizes.end()));
}

absl::Status Guard(const std::function<void()>& body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const InvalidArgument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

void RegisterKernel(const char* op_name, const char* device_type, KernelFactory factory) {
  tf::kernel_factory::OpKernelRegistrar(tf::KernelDefBuilder(op_name).Device(device_type).Build(),
                                        op_name, factory);
}

bool RegisterKernels(const char* op_name, Planner planner) {
  AddPlanner(op_name, planner);
  RegisterKernel(op_name, "CPU", Kernel<Device::kCpu>::Make);
  // Not REGISTER_XLA_OP, whose list is read only once: XLA may have run before our import.
  RegisterKernel(op_name, "XLA_CPU_JIT", MakeXlaLowering);
#ifdef FLOWOPS_CUDA
  RegisterKernel(op_name, "GPU", Kernel<Device::kGpu>::Make);
  RegisterKernel(op_name, "XLA_GPU_JIT", MakeXlaLowering);
  RegisterXlaHandlers(RunOnGpu);
#else
  RegisterXlaHandlers(nullptr);
#endif
  return true;
}

tf::OpShapeInferenceFn ShapeFunction(const char* op_name) {
  return [op_name](tf::shape_inference::InferenceContext* context) {
    return Guard([&] { InferShapes(op_name, context); });
  };
}

}  // namespace flowops
