from tf_flowops.cli import main

main()
