"""The models that turn a photo into regions. A new one is a file here, and a line in `choice`."""
