// Lowers every op to one XLA custom call, whose handler runs the op's ordinary kernels.
#include <mutex>

#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/tf_bridge.h"
#include "xla/ffi/api/ffi.h"
#include "xla/hlo/builder/xla_builder.h"
#include "xla/shape_util.h"

namespace flowops {
namespace {

namespace tf = tensorflow;
namespace ffi = xla::ffi;

constexpr char kCallTarget[] = "tf_flowops";

xla::Shape RowMajor(xla::PrimitiveType type, const Shape& shape) {
  return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, shape.dims);
}

// A custom call needs static sizes, so a first axis that depends on values (as after
// tf.boolean_mask) is filled up to its bound with zeros.
xla::XlaOp PadRowsToBound(xla::XlaOp operand, xla::XlaOp rows, const xla::Shape& bound) {
  const xla::XlaOp padded = xla::RemoveDynamicDimension(operand, 0);
  xla::XlaBuilder* builder = operand.builder();
  const xla::XlaOp row = xla::Iota(builder, xla::ShapeUtil::ChangeElementType(bound, xla::S32), 0);
  const xla::XlaOp zero =
      xla::ConvertElementType(xla::ConstantR0(builder, 0), bound.element_type());
  return xla::Select(xla::Lt(row, rows), padded, xla::Broadcast(zero, bound.dimensions()));
}

class Lowering final : public tf::XlaOpKernel {
 public:
  explicit Lowering(tf::OpKernelConstruction* context)
      : XlaOpKernel(context),
        attributes_(ReadAttributes(tf::AttrSlice(context->def()))),
        device_(context->device_type() == tf::DeviceType("XLA_GPU_JIT") ? Device::kGpu
                                                                        : Device::kCpu) {}

  void Compile(tf::XlaOpKernelContext* context) override {
    const absl::Status status = Guard([&] { Lower(context); });
    OP_REQUIRES_OK(context, status);
  }

 private:
  void Lower(tf::XlaOpKernelContext* context) const {
    Shapes inputs;
    std::vector<xla::XlaOp> operands, true_rows(context->num_inputs());
    std::vector<xla::Shape> operand_shapes;
    for (int i = 0; i < context->num_inputs(); ++i) {
      inputs.push_back(ToShape(context->InputShape(i)));
      operands.push_back(context->Input(i));
      operand_shapes.push_back(RowMajor(context->input_xla_type(i), inputs[i]));
      const absl::StatusOr<xla::Shape> shape = context->InputXlaShape(i);
      OP_REQUIRES_OK(context, shape.status());
      for (int axis = 0; axis < inputs[i].rank(); ++axis) {
        if (!shape->is_dynamic_dimension(axis)) continue;
        if (axis > 0) {
          Refuse("under XLA only the first axis may have a size that depends on values, but axis ",
                 axis, " of input ", i, " does");
        }
        true_rows[i] = xla::GetDimensionSize(operands[i], 0);
        operands[i] = PadRowsToBound(operands[i], true_rows[i], operand_shapes[i]);
      }
    }

    const Attributes attributes = WithSwitches(attributes_);
    const std::unique_ptr<Plan> plan = MakePlan(type_string(), attributes, inputs);
    const Shapes outputs = plan->OutputShapes();
    std::vector<xla::Shape> results;
    for (const Shape& output : outputs) {
      results.push_back(RowMajor(context->output_xla_type(results.size()), output));
    }
    const int64_t scratch_bytes = plan->ScratchBytes(device_, ToDType(context->input_type(0)));
    results.push_back(RowMajor(xla::U8, {scratch_bytes}));

    const std::string config =
        "{op = \"" + type_string() + "\", attributes = \"" + attributes.Encode() + "\"}";
    const xla::XlaOp call = xla::CustomCallWithLayout(
        context->builder(), kCallTarget, operands, xla::ShapeUtil::MakeTupleShape(results),
        operand_shapes, config, /*has_side_effect=*/false, /*output_operand_aliasing=*/{},
        /*literal=*/nullptr, xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
    for (int i = 0; i < context->num_outputs(); ++i) {
      xla::XlaOp output = xla::GetTupleElement(call, i);
      const size_t source = plan->FirstAxisSource(i);
      // An unwanted gradient is empty, and shares no axis.
      if (source < inputs.size() && true_rows[source].valid() && outputs[i].rank() > 0 &&
          outputs[i][0] == inputs[source][0]) {
        output = xla::SetDimensionSize(output, true_rows[source], 0);
      }
      context->SetOutput(i, output);
    }
  }

  const Attributes attributes_;
  const Device device_;
};

Buffer ToBuffer(const ffi::AnyBuffer& buffer) {
  const ffi::DataType type = buffer.element_type();
  const auto elements = static_cast<int64_t>(buffer.element_count());
  return {elements ? buffer.untyped_data() : nullptr,
          type == ffi::DataType::F16    ? DType::kFloat16
          : type == ffi::DataType::BF16 ? DType::kBFloat16
          : type == ffi::DataType::S32  ? DType::kInt32
                                        : DType::kFloat32,
          elements};
}

ffi::Error PlanAndRun(ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view op,
                      std::string_view attributes,
                      const std::function<void(const Plan&, const Call&)>& run) {
  const absl::Status status = Guard([&] {
    Call call;
    Shapes inputs;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const ffi::AnyBuffer input = arguments.get<ffi::AnyBuffer>(i).value();
      call.inputs.push_back(ToBuffer(input));
      inputs.emplace_back(
          std::vector<int64_t>(input.dimensions().begin(), input.dimensions().end()));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      call.outputs.push_back(ToBuffer(*results.get<ffi::AnyBuffer>(i).value()));
    }
    call.scratch = call.outputs.back().data;
    call.outputs.pop_back();
    run(*MakePlan(std::string(op), Attributes::Decode(std::string(attributes)), inputs), call);
  });
  if (status.ok()) return ffi::Error::Success();
  return ffi::Error(static_cast<ffi::ErrorCode>(status.code()), std::string(status.message()));
}

// Passed in, so that this slow unit is the same with and without CUDA.
void (*gpu_runner)(const Plan&, const GpuCall&);

ffi::Error HandleOnCpu(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                       std::string_view op, std::string_view attributes, ffi::ThreadPool pool) {
  const Threads threads{static_cast<int>(pool.num_threads()),
                        [&pool](std::function<void()> work) { pool.Schedule(std::move(work)); }};
  return PlanAndRun(arguments, results, op, attributes,
                    [&](const Plan& plan, const Call& call) { RunOnCpu(plan, {call, threads}); });
}

ffi::Error HandleOnGpu(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                       std::string_view op, std::string_view attributes, void* stream) {
  return PlanAndRun(arguments, results, op, attributes,
                    [&](const Plan& plan, const Call& call) { gpu_runner(plan, {call, stream}); });
}

auto BindCall() {
  return ffi::Ffi::Bind()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("op")
      .Attr<std::string_view>("attributes");
}

XLA_FFI_DEFINE_HANDLER(kCpuHandler, HandleOnCpu, BindCall().Ctx<ffi::ThreadPool>());
// The kernels only enqueue work on the stream, so XLA may record them into a CUDA graph.
XLA_FFI_DEFINE_HANDLER(kGpuHandler, HandleOnGpu, BindCall().Ctx<ffi::PlatformStream<void*>>(),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

tf::OpKernel* MakeXlaLowering(tf::OpKernelConstruction* context) { return new Lowering(context); }
}  // namespace flowops

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // its header clashes with the API's own
}

void flowops::RegisterXlaHandlers(void (*run_on_gpu)(const Plan&, const GpuCall&)) {
  static std::once_flag once;
  std::call_once(once, [&] {
    gpu_runner = run_on_gpu;
    ffi::Ffi::RegisterStaticHandler(ffi::GetXlaFfiApi(), kCallTarget, "Host", kCpuHandler);
    if (run_on_gpu) {
      ffi::Ffi::RegisterStaticHandler(ffi::GetXlaFfiApi(), kCallTarget, "CUDA", kGpuHandler);
    }
  });
}
