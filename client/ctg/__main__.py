from ctg.cli.main import main

main()
