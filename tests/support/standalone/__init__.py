"""The CUDA kernels without TensorFlow, for compute-sanitizer, Nsight Compute and tuning.

    pytest -p tests.support.standalone.record --record-calls calls --emulate-cuda tests/functional
    python -m tests.support.standalone.build kernels.so
    compute-sanitizer --tool memcheck python -m tests.support.standalone.replay kernels.so calls

Only the last step needs a GPU. Each tensor has an allocation of its own there, where TensorFlow's
pool would hide an overrun.
"""
