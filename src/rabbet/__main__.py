from rabbet.cli.main import main

main()
