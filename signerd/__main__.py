"""`python -m signerd`."""

from signerd.cli.main import main

main()
