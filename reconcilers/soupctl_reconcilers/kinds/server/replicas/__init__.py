"""How each type of server is told what to load, and asked for answers."""
