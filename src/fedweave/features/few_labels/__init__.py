"""FedSSL: a few parties have a handful of labels, and many have only unlabelled rows."""
