"""What every layer uses: scalar and quantized types, source spans, errors and locks."""
