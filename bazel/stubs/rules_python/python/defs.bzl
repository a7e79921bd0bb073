"""The native rules under their loadable names."""

py_library = native.py_library
py_binary = native.py_binary
py_test = native.py_test
