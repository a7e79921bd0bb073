exports_files(glob(["load_test.*"]))
