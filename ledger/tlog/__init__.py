"""The transparency log's algorithms: canonical JSON, the Merkle tree, run links and signed notes. No I/O."""
