"""`python -m rnnkit` prints what rnnkit finds on this machine."""

import rnnkit
from rnnkit.cpu import blas, isa
from rnnkit.cuda.report import library_lines

print(f"rnnkit {rnnkit.__version__}")
print(f"instruction set: {isa.selected()} (this processor has {', '.join(isa.supported())})")
print(f"threads: {rnnkit.get_num_threads()}")
print(f"BLAS: {blas.describe()}")
print(*library_lines(), sep="\n")
