from tf_flowops_launcher import main

main()
