import sys

from lighteval_batch.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
