"""`python -m thena` is the `thena` command."""

from thena.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
