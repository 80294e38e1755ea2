"""The MQTT port, held against the OASIS specifications and docs/mqtt.md from a bare socket."""
