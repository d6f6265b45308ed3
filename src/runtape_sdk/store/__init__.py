"""Files: the runs that we write, the ones that others write, and the cache of samples."""
