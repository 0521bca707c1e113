"""The layouts of published region features. A new one is a file here, and a line in `recognition.LAYOUTS`."""
