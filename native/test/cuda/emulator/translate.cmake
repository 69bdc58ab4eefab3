# Turns the .cu file `from` into the C++ file `to`, line for line. It rewrites the two things that no macro can reach.
file(READ ${from} source)
# The bounds move into the kernel's body.
string(REGEX REPLACE "__launch_bounds__\\(([^()]*)\\)([^{]*){" "\\2{ EMULATED_KERNEL(\\1);" source "${source}")
# A shared variable becomes a reference to the running block's own. Each needs a declaration to itself.
set(declaration "__shared__ ([^;[]*) ([a-z_]+)")
string(REGEX REPLACE "${declaration};" "auto& \\2 = emulator::shared<\\1>([] {});" source "${source}")
string(REGEX REPLACE "${declaration}(\\[[^;]*);" "auto& \\2 = emulator::shared<\\1\\3>([] {});" source "${source}")
file(WRITE ${to} "#line 1 \"${from}\"\n${source}")
