"""Times every op beside plain TensorFlow. Run `python -m benchmarks --help`."""
