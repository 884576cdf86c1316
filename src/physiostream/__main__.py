"""`python -m physiostream` runs the command line."""

from physiostream.adapters.cli import main

if __name__ == "__main__":
    main()
