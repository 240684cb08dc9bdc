"""Forecasting over a graph of sensors: with a server, or among neighbours."""
