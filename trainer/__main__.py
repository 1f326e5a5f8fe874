import sys

from trainer.cli import command

if __name__ == "__main__":
    sys.exit(command())
