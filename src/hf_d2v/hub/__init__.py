"""Models on their way in and out: loading, conversion and cards."""
