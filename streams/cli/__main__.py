"""`python -m streams.cli`, which is how `run` starts its workers."""

from streams.cli.main import main

# A worker's pool of verifiers imports this module again, under another name.
if __name__ == "__main__":
    main()
