"""The new process of ``processes.call``: replace a pickled function by its result."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    message = Path(sys.argv[1])
    message.write_bytes(pickle.dumps(pickle.loads(message.read_bytes())()))
