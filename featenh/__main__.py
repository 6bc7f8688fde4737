"""`python -m featenh` is the `featenh` command."""

from featenh.cli.main import main

if __name__ == "__main__":
    main()
