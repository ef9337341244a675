import os

# NumPy's BLAS workers would spin after each of the reference's products, on the cores that the layers need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
