# Leave the first layer and every attention output unquantized.
# Equivalent flags: --view fp8-block128 --keep '*.layers.0.*' --keep '*.o_proj'
base: fp8-block128
keep:
  - "*.layers.0.*"
  - "*.o_proj"
