from lambdapath.cli.app import main

main()
