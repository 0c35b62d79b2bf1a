"""`python -m jaxdna`."""

from jaxdna.cli import main

if __name__ == "__main__":
    main()
