"""The entry point of `python -m blendr`."""

from blendr.cli import main

if __name__ == "__main__":
    main()
