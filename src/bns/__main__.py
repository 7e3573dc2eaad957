from bns.cli.main import main

main()
