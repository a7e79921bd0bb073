#!/bin/sh
exec "${PYTHON:-python3}" bazel/load_test.py ./libflowops.so
