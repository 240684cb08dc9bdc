"""The same jobs across machines: what a site, the coordinator and a submitter each do."""
