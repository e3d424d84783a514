from riparian.cli.app import main

main()
