from penwright.cli import main

main()
