"""The keys of a job that several features read, and the site file."""
