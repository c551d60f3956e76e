"""Sources for programs that launch Triton kernels without a GPU."""

# Neither the interpreter nor a stand-in launcher rounds as tensor cores do, so the kernel does.
KERNELS = """
    import triton, triton.language as tl

    @triton.jit
    def product(a_ptr, b_ptr, c_ptr, PRECISION: tl.constexpr):
        outer, inner = tl.arange(0, 32), tl.arange(0, 64)
        a = tl.load(a_ptr + outer[:, None] * 64 + inner)
        b = tl.load(b_ptr + inner[:, None] * 32 + outer)
        if a.dtype == tl.float32:
            a = (a.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
        tl.store(c_ptr + outer[:, None] * 32 + outer, tl.dot(a, b, input_precision=PRECISION))
"""

# Triton compiles these for sm_90 without a GPU. Only the launcher is a stand-in.
COMPILED_FOR_A_GPU = """
    import mine, triton
    from triton.backends.compiler import GPUTarget

    def launch(*arguments):
        a, b, c = (tensor.numpy() for tensor in arguments[-3:])
        c[:] = (a.view("i4") & -8192).view("f4") @ b

    def compiled(element, precision):
        types = {"a_ptr": element, "b_ptr": element, "c_ptr": "*fp32", "PRECISION": "constexpr"}
        source = triton.compiler.ASTSource(mine.product, types, {"PRECISION": precision})
        kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
        kernel.module, kernel._run = "loaded", launch
        return kernel

    a, b, c = torch.randn(32, 64), torch.randn(64, 32), torch.empty(32, 32)
    kernel = compiled("*fp32", None)
    kernel[1, 1, 1](a, b, c, stream=0)
    kernel.run(1, 1, 1, 0, None, None, None, None, None, a, b, c)

    def gemm(a, b):
        c = torch.empty(32, 32)
        kernel[1, 1, 1](a, b, c, stream=0)
        return c

    library = torch.library.Library("mine", "DEF")
    library.define("gemm(Tensor a, Tensor b) -> Tensor")
    library.impl("gemm", gemm, "CPU")
    for options in [("*fp32", None), ("*fp32", "ieee"), ("*fp32", "tf32x3"), ("*fp16", None)]:
        kernel = compiled(*options)
        torch.ops.mine.gemm(a, b)
"""
