"""What every layer uses: errors, safe files, fingerprints, result folders, the cache, executors and randomness."""
