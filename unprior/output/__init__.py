"""What people look at: tables in the terminal, and boxes drawn on photos."""
