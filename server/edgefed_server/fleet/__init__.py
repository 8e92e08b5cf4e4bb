"""The server's end of the fleet link: who may connect, who is connected, and the grid over them."""
