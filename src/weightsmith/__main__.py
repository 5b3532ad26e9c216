from weightsmith.cli.app import run

run()
