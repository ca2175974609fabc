"""Makes `python -m fastcass` the same as `fastcass`."""

from fastcass.cli import main

if __name__ == "__main__":
    main(prog_name="fastcass")
