"""Lets `python -m signerd_client` stand for the `signerd-client` command."""

import sys

from signerd_client.cli import main

sys.exit(main())
