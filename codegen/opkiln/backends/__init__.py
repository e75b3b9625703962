"""The back ends. Each chooses a schedule, applies it, and emits code."""
