"""The server side: the round loop, the fleet link, the registry and the reports. Internal."""
