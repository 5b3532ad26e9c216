"""Prints both kernels' PTX for sm_90 at real head sizes. Needs no GPU."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from weightsmith.reference.kernels.delta_triton import VALUES_PER_PROGRAM, delta_kernel
from weightsmith.reference.kernels.scan_triton import LANES_PER_PROGRAM, scan_kernel

TYPES = ["*fp32"] * 6 + ["i32"] * 4 + ["constexpr"] * 2

for kernel, blocks in (
    (scan_kernel, {"LANE_BLOCK": LANES_PER_PROGRAM, "STATE_BLOCK": 64}),
    (delta_kernel, {"KEY_BLOCK": 128, "VALUE_BLOCK": VALUES_PER_PROGRAM}),
):
    # At launch Triton turns an integer argument of 1 into a constant, which has fewer methods.
    for ones in ({}, {"length": 1, "heads": 1}):
        signature = dict(zip(kernel.arg_names, TYPES, strict=True)) | dict.fromkeys(ones, "constexpr")
        source = ASTSource(kernel, signature, blocks | ones)
        print(triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 1}).asm["ptx"])
