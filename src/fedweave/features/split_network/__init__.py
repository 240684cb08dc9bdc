"""VFGNN and the split network: vertical jobs in which each party runs a part of one network."""
