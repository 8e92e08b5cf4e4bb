"""Provisioning and flashing ESP32s, and running their firmware's core without a board."""
