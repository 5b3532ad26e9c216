from weightsmith.cli.app import main

main()
