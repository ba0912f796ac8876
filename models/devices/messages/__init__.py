"""Network servers' JSON messages, read in one way for webhooks, MQTT and files."""
