"""The device side: the Flower ClientApp, its engines and the link to the server. Internal."""
