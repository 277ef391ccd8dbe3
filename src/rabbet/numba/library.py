"""Numba's code library, with its work put off and handed to the server.

Numba parses, optimizes and compiles each library as it is finished. This one only keeps the text. Whatever wants the
LLVM module itself, as `inspect_llvm` and `cache=True` do, gets one that is made then, just as Numba makes it. A library
that the server cannot take is Numba's own from the start.
"""

from typing import Any

from llvmlite import binding
from numba.core import cgutils, codegen, config
from numba.core.compiler_lock import global_compiler_lock, require_global_compiler_lock
from numba.core.registry import cpu_target

from rabbet.numba import modules, pipeline
from rabbet.numba.linker import Linker
from rabbet.numba.requests import Settings
from rabbet.system.errors import RabbetError

# With any of these, the user wants to watch Numba's own compiler.
_WATCHING = ("DUMP_FUNC_OPT", "DUMP_OPTIMIZED", "DUMP_ASSEMBLY", "LLVM_PASS_TIMINGS", "ENABLE_PROFILING")
_NUMBAS_OWN, _ABORT = "_ZN5numba", "nrt_unresolved_abort"


def install() -> None:
    with global_compiler_lock:
        generator = cpu_target.target_context.codegen()
        if generator._library_class is not Library:
            generator.rabbet_linker = linker = Linker(generator)
            generator.rabbet_machine = {"opt": int(config.OPT)}
            generator._customize_tm_options(generator.rabbet_machine)
            generator._library_class = Library
            generator.set_env = lambda name, environment: linker.set_environment(name, id(environment))


class Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """While `_texts` is not None, its code is the server's."""

    def __init__(self, generator: Any, name: str) -> None:
        codegen.CodeLibrary.__init__(self, generator, name)
        self._linking_libraries: list[Any] = []
        self._shared_module = self._module = None
        self._linker: Linker = generator.rabbet_linker
        self._settings = _settings_of(generator)
        self._modules: list[modules.Module] = []
        self._texts: list[str] | None = [] if self._linker.is_working and not _is_watched() else None
        self._addresses: dict[str, int] = {}

    @property
    def _final_module(self) -> Any:
        with self._linker.lock:
            if self._module is None:
                self._module = self._make_module()
            return self._module

    @_final_module.setter
    def _final_module(self, module: Any) -> None:
        self._module, self._texts = module, None

    def add_ir_module(self, ir_module: Any) -> None:
        self._raise_if_finalized()
        if self._texts is not None:
            text = cgutils.normalize_ir_text(str(ir_module))
            if module := modules.read(ir_module, text):
                self._linker.check(module, text)
                self._modules.append(module)
                self._texts.append(text)
                return
        super().add_ir_module(ir_module)

    def finalize(self) -> None:
        require_global_compiler_lock()
        self._raise_if_finalized()
        if self._texts is not None and self._may_put_off():
            libraries = list(dict.fromkeys(self._linking_libraries))
            linked = [each._get_module_for_linking().as_bitcode() for each in libraries if not _is_put_off(each)]
            self._reload_init.update(*(each._reload_init for each in libraries))
            with self._linker.lock:
                try:
                    self._linker.add(self, self._modules, linked, self._settings)
                except RabbetError as error:
                    self._linker.give_up(error)
                self._finalized, self._modules = True, []
        else:
            self._become_numbas_own()
            super().finalize()

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        with self._linker.lock:
            if (unit := self._linker.owners.get(name)) is None:
                return int(super().get_pointer_to_function(name))
            if not name.startswith(modules.PYTHON_WRAPPER):
                return self._linker.address_of(unit, name)
            if name not in self._addresses:
                is_for_a_caller = len(cpu_target.typing_context.callstack) > 0
                self._addresses[name] = self._linker.stub_for(unit, name, is_users_own=not is_for_a_caller)
            return self._addresses[name]

    def get_function(self, name: str) -> Any:
        """`parallel=True` asks for one, and never looks at it."""
        unit = self._linker.owners.get(name)
        if self._module is None and unit and unit.library is self:
            return _Function(self, name)
        return super().get_function(name)

    @property
    def has_dynamic_globals(self) -> bool:
        self._ensure_finalized()
        return self._final_module is not None and bool(self._dynamic_globals)

    def _get_compiled_object(self) -> bytes:
        """For `cache=True`. What it stores must also work without Rabbet."""
        if _is_put_off(self) and self._object_caching_enabled and self._compiled_object is None:
            self._compiled_object: bytes | None = self._codegen._tm.emit_object(self._final_module.clone())
        code: bytes = super()._get_compiled_object()
        return code

    def load_as_numba_does(self) -> None:
        if self._texts is not None:
            self._become_numbas_own()
            self._finalize_final_module()

    def _become_numbas_own(self) -> None:
        self._module, self._texts = self._final_module, None

    def _finalize_final_module(self) -> None:
        with self._linker.lock:
            self._enter_engine()

    def _enter_engine(self) -> None:
        """Numba's own code is about to enter the engine, where it must find ours, and may displace it."""
        functions = list((self._shared_module or self._final_module).functions)
        owners = self._linker.owners
        ours = [each for each in functions if each.name in owners and owners[each.name].library is not self]
        self._linker.load([owners[each.name] for each in ours if each.is_declaration])
        self._linker.make_way(each.name for each in ours if not each.is_declaration and each.linkage.name == "external")
        variables = [variable.name for variable in self._final_module.global_variables]
        # For recursion, Numba asks for addresses while the module is in the engine, and not yet fit to be linked.
        if targets := [
            name.removeprefix(modules.RECURSION) for name in variables if name.startswith(modules.RECURSION)
        ]:
            self._linker.load(owners[name] for name in (_ABORT, *targets) if name in owners)
            self._codegen._rtlinker._defined.update(name for name in targets if name in owners)
        super()._finalize_final_module()
        self._linker.pass_environments_on(variables)

    def _may_put_off(self) -> bool:
        defined = {name for module in self._modules for name in module.defined}
        needed = {name for module in self._modules for name in module.declared if name.startswith(_NUMBAS_OWN)}
        missing = (name for name in needed - defined if name not in self._linker.owners)
        return (
            self._linker.is_working
            and bool(defined)
            and not _is_watched()
            and self._settings == _settings_of(self._codegen)
            and all(map(self._codegen._engine.is_symbol_defined, missing))
            # Mutual recursion: Numba fills in the address as it compiles the function.
            and defined.isdisjoint(self._codegen._rtlinker._unresolved)
        )

    def _make_module(self) -> Any:
        module = binding.parse_assembly(str(self._codegen._create_empty_module(self.name)))
        module.name = cgutils.normalize_ir_text(self.name)
        if self._texts:
            module.link_in(pipeline.joined(list(map(binding.parse_assembly, self._texts)), self._settings))
        if not self._finalized:
            self._texts, self._modules = None, []
            return module
        if self._texts is not None:
            for library in dict.fromkeys(self._linking_libraries):
                module.link_in(library._get_module_for_linking(), preserve=True)
            pipeline.optimize(module, self._settings)
            self._module = module
            self._finalize_dynamic_globals()
        return module


class _Function:
    """Stands for a function of a library's module, until something looks at it."""

    def __init__(self, library: Library, name: str) -> None:
        self._library, self.name = library, name

    def __getattr__(self, attribute: str) -> object:
        return getattr(self._library._final_module.get_function(self.name), attribute)

    def __str__(self) -> str:
        return str(self._library._final_module.get_function(self.name))


def _is_put_off(library: Any) -> bool:
    return isinstance(library, Library) and library._texts is not None


def _is_watched() -> bool:
    return not config.LLVM_REFPRUNE_PASS or any(getattr(config, name) for name in _WATCHING)


def _settings_of(generator: Any) -> Settings:
    return Settings(
        machine=generator.rabbet_machine,
        level=int(config.OPT),
        first_level=generator._opt_level,
        first_vectorizes=generator._loopvect,
        vectorizes_loops=bool(config.LOOP_VECTORIZE),
        vectorizes_lines=bool(config.SLP_VECTORIZE),
        pruning=int(codegen._parse_refprune_flags()),
        uses_svml=bool(config.USING_SVML),
    )
