"""What every other layer uses: errors, text, signals, file names and the machine."""
