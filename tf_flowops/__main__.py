from tf_flowops.cli import run

run()
