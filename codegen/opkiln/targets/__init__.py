"""What the generator knows about each device and its toolchain."""
