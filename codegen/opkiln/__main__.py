"""`python -m opkiln`."""

from opkiln.cli import main

if __name__ == "__main__":
    main()
