from unprior.cli import main

main()
