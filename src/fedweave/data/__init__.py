"""From files to checked tables, features and CSR graphs. Nothing here knows of other roles."""
