"""What every layer uses: checks of inputs and parameters, saved state, compiling."""
