"""Loading and running finished programs: threads, arenas and the disk cache. It knows no graph."""
