"""One attempt at a cell: its phases, its orders, and whether the server is alive."""
