from ctgd.boot import main

main()
