from dslc.cli import main

main()
