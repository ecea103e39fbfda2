"""A kernel with all that decides its code: what the cache is keyed on, and what it keeps."""

from dataclasses import dataclass

from labkit.base.nesting import room_for_nesting
from labkit.compiler import scratch
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.module import print_module
from labkit.compiler.cuda import c_module, nvrtc
from labkit.compiler.cuda.c_text import without_repeated_directives
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Cleanup, Kernel
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.ir.remarks import Remark
from labkit.compiler.options import Options
from labkit.compiler.passes.define.activate_on_write import sparse_places
from labkit.compiler.pipeline import stages
from labkit.compiler.schedule.cpu_target import Target
from labkit.compiler.schedule.gpu_target import GpuTarget


def _describe(kernel: Kernel, options: Options, *context: object) -> str:
    """Equal descriptions give equal code. Spans are part of that, because errors quote them."""
    spans = [op.span for op in kernel.body.walk()]
    numbers = {span: number for number, span in enumerate(dict.fromkeys(spans))}
    positions = [list(numbers), [numbers[span] for span in spans], kernel.remarks]
    # The printed IR leaves out the parts of a sparse tree that the kernel reaches only by freeing them.
    context = (*context, *(place.layout for place in sparse_places(kernel)))
    return "\n".join([print_ir(kernel), repr(positions), options.key(), *map(repr, context)])


@dataclass(frozen=True)
class CpuCode:
    """A compiled kernel, as the cache keeps it.

    `cleanups` has the positions of those tasks. `scratch` and `zeroed_bytes` come from `scratch.arrange`.
    """

    object_code: bytes
    sites: list[Site]
    remarks: tuple[Remark, ...]
    tasks: int
    cleanups: list[int]
    scratch: list[int]
    zeroed_bytes: int


@dataclass(frozen=True)
class Recipe:
    """All that is needed to compile a kernel. It holds no field's memory."""

    kernel: Kernel
    options: Options
    target: Target

    def description(self) -> str:
        return _describe(self.kernel, self.options, self.target)

    @room_for_nesting()
    def compile(self) -> CpuCode:
        *_, (_, kernel) = stages(self.kernel, self.options, self.target)
        text, sites = print_module(kernel, self.target, fast_math=self.options.fast_math)
        cleanups = [at for at, task in enumerate(kernel.body.ops) if isinstance(task, Cleanup)]
        memory = scratch.arrange(kernel, self.kernel)
        object_code = machine_code.object_code(text, self.target)
        return CpuCode(object_code, sites, kernel.remarks, len(kernel.body.ops), cleanups, *memory)

    @room_for_nesting()
    def listings(self) -> dict[str, str]:
        """The code after each stage, by the stage's name."""
        kernels = dict(stages(self.kernel, self.options, self.target))
        text, _ = print_module([*kernels.values()][-1], self.target, fast_math=self.options.fast_math)
        listings = {name: print_ir(kernel, lines=True) for name, kernel in kernels.items()}
        return {**listings, "LLVM IR": text, "assembly": machine_code.assembly(text, self.target)}

    @room_for_nesting()
    def cuda_c(self) -> str:
        """What the kernel would be on the default GPU."""
        return CudaRecipe(self.kernel, self.options, GpuTarget()).cuda_c()


@dataclass(frozen=True)
class CudaCode:
    """As `CpuCode`, for a GPU."""

    module: c_module.Module
    cubin: nvrtc.Cubin
    scratch: list[int]
    zeroed_bytes: int


@dataclass(frozen=True)
class CudaRecipe:
    """As `Recipe`, for a GPU. It needs NVRTC, but no GPU."""

    kernel: Kernel
    options: Options
    target: GpuTarget

    def description(self) -> str:
        return _describe(self.kernel, self.options, self.target, nvrtc.version(), nvrtc.header())

    @room_for_nesting()
    def compile(self) -> CudaCode:
        *_, (_, kernel) = stages(self.kernel, self.options, self.target)
        module = c_module.print_module(kernel, self.options, self.target)
        cubin = self._cubin(module)
        return CudaCode(module, cubin, *scratch.arrange(kernel, self.kernel))

    def _cubin(self, module: c_module.Module) -> nvrtc.Cubin:
        flags = ("--prec-div=false", "--prec-sqrt=false") * self.options.gpu_approximates
        return nvrtc.compile_cubin(module.source, self.target.architecture, *flags)

    @room_for_nesting()
    def listings(self) -> dict[str, str]:
        return {
            name: print_ir(kernel, lines=True)
            for name, kernel in stages(self.kernel, self.options, self.target)
        }

    @room_for_nesting()
    def cuda_c(self) -> str:
        """The source, under what each task takes. Without NVRTC it says why that is not known."""
        *_, (_, kernel) = stages(self.kernel, self.options, self.target)
        module = c_module.print_module(kernel, self.options, self.target)
        try:
            resources = self._cubin(module).resources
        except nvrtc.CudaUnavailableError as error:
            head = [f"// Registers, shared memory and spills are not known. {error}."]
        else:
            head = [f"// Compiled by NVRTC {nvrtc.version()} for sm_{self.target.architecture}."]
            head += [f"// {function.name}: {resources[function.name]}" for function in module.functions]
        return "\n".join([*head, without_repeated_directives(module.source)])
