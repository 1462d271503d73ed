"""`python -m robust_perception.cli`."""

import sys

from robust_perception.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
