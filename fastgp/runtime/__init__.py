"""Running work: in other processes, on a cluster, and behind a progress bar."""
