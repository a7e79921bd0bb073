"""The CUDA kernels without TensorFlow, for compute-sanitizer, Nsight Compute and tuning.

    pytest -p tests.standalone.record --record-calls calls tests/ops    # needs no GPU
    python -m tests.standalone.build kernels.so                         # nor does this
    compute-sanitizer --tool memcheck python -m tests.standalone.replay kernels.so calls

Each tensor has an allocation of its own there, where TensorFlow's pool would hide an overrun.
"""
