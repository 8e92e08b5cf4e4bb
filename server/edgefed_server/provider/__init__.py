"""How devices get published models: the model port, their polls, and notices over MQTT."""
