"""C++: what several units define alike, in comdats, and what runs by itself."""

from textwrap import dedent

from fuzz.draft import Draft


def inline_statics(draft: Draft) -> None:
    draft.declare(
        _as_cxx(r"""
        API inline int ticket$n = printf("ticket is made\n");
        API ${inlining}inline int &counter$n() { static int count = printf("counter is made\n"); return count; }
        template <int step> API int stepped$n() { static int total; return total += step; }
        API inline thread_local int local$n = printf("local is made\n");"""),
        inlining=draft.inlining(),
    )
    for unit in draft.units:
        uses = ["ticket$n++", "counter$n() += $k", "stepped$n<2>()", "OPAQUE(&stepped$n<3>)()", "local$n++"]
        draft.show([unit], *draft.random.sample(uses, 3))


def class_template(draft: Draft) -> None:
    """Compilers and levels differ in which variants of a constructor they emit, and in how they group them."""
    draft.declare(
        _as_cxx(r"""
        template <class T> struct API Box$n {
          T value;
          static T made;
          ${inlining}Box$n(T first) : value(first + made++) {}
          $virtual ${inlining}~Box$n() { SHOW(value); }
        };
        template <class T> T Box$n<T>::made = $k;
        struct API Crate$n : Box$n<long> { Crate$n() : Box$n(1) {} };"""),
        inlining=draft.inlining(),
        virtual=draft.pick("", "virtual"),
    )
    if draft.chance(0.6):
        owner = draft.any_unit()
        draft.define(owner, _as_cxx("template struct Box$n<long>;"))
        if (user := draft.any_unit()) is not owner:
            draft.declare(_as_cxx("extern template struct Box$n<long>;"), [user])
    for unit in draft.units:
        uses = ("{ Box$n<long> box($k); }", "{ Crate$n crate; }", "delete OPAQUE(new Box$n<long>($k));")
        draft.run(unit, draft.pick(*uses))


def virtual_functions(draft: Draft) -> None:
    has_key_function = draft.chance(0.5)
    draft.declare(
        _as_cxx("""
        struct API Shape$n { int size = $k; virtual int area()$body virtual ~Shape$n() {} };
        struct API Named$n { virtual int name() { return 1; } };
        struct API Square$n : Named$n, $virtual Shape$n { int area() override { return size * size; } };
        API Shape$n *make$n(bool);"""),
        body=";" if has_key_function else " { return size; }",
        virtual=draft.pick("", "virtual"),
    )
    if has_key_function:
        draft.define(draft.any_unit(), _as_cxx("int Shape$n::area() { return -size; }"))
    draft.define(draft.any_unit(), _as_cxx("Shape$n *make$n(bool is) { return is ? new Square$n : new Shape$n; }"))
    for unit in draft.some(draft.units):
        uses = "SHOW(shape->area()); SHOW(!dynamic_cast<Named$n *>(shape)); delete shape;"
        draft.run(unit, f"{{ Shape$n *shape = make$n(OPAQUE({draft.pick(0, 1)})); {uses} }}")


def exceptions(draft: Draft) -> None:
    draft.declare(
        _as_cxx("""
        struct API Error$n { int code; };
        struct API Worse$n : Error$n {};
        struct API Guard$n { int id; ${inlining}~Guard$n() { SHOW(id); } };
        API void fail$n(int), relay$n(int);"""),
        inlining=draft.inlining(),
    )
    thrower = "void fail$n(int how) { Guard$n guard{$k}; if (how == 1) throw Worse$n{{$k}}; if (how) throw how; }"
    relay = "void relay$n(int how) { Guard$n guard{$k}; try { fail$n(how); } catch (int) { SHOW(how); throw; } }"
    draft.define(draft.any_unit(), _as_cxx(thrower))
    draft.define(draft.any_unit(), _as_cxx(relay))
    for unit in draft.some(draft.units):
        handlers = "catch (Error$n &error) { SHOW(error.code); } catch (...) { SHOW(0); }"
        draft.run(unit, f"try {{ relay$n(OPAQUE({draft.pick(0, 1, 1, 2)})); }} {handlers}")


def global_objects(draft: Draft) -> None:
    draft.declare(
        _as_cxx(r"""
        struct API Noisy$n {
          int id;
          Noisy$n(int id) : id(id) { printf("construct %d\n", id); }
          ~Noisy$n() { printf("destroy %d\n", id); }
        };""")
    )
    for index in range(draft.random.randint(2, 5)):
        unit = draft.any_unit()
        storage = draft.pick("", "static", "static thread_local", "__attribute__((init_priority(200)))")
        draft.define(unit, _as_cxx("$storage Noisy$n object$index$n($k);"), storage=storage, index=index)
        draft.show([unit], "object$index$n.id", index=index)


def _as_cxx(text: str) -> str:
    """The rest of a unit has C's linkage, so that the other features can name their symbols."""
    return f'extern "C++" {{\n{dedent(text).strip()}\n}}'
