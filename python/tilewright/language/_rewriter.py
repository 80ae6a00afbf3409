"""Rewrites a function so that its control flow and assignments go through a `Frame` (_staging.py).

    if c:                  __if1 = __frame.branch(c)
        x = a[i] + 1       if __if1.enters_first:
    else:            =>        x = __frame.assign("x", __frame.read("a", a)[__frame.read("i", i)] + 1)
        ...                if __if1.enters_second():
                               ...
                           __if1.end()

Each statement is preceded by `__frame.at(n)`, which gives the builder its position. No `with` or `try` is added: an
error abandons the whole trace, and Python allows only 20 such blocks inside each other.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from types import CodeType

from tilewright.language._source import TextRange, text_range

FRAME = "__frame"

Mark = tuple[TextRange, list[str]]  # A statement, and the names that it assigns.


def _name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def _call(owner: str, method: str, *arguments: ast.expr | str | int) -> ast.Call:
    values = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    return ast.Call(ast.Attribute(_name(owner), method, ast.Load()), values, [])


def _assign(identifier: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(identifier, ast.Store())], value)


def _lambda(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), body)


def _stored_names(targets: Iterable[ast.AST]) -> list[str]:
    names = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    names.sort(key=lambda node: (node.lineno, node.col_offset))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [parameter for parameter in every if parameter is not None]


class _Expressions(ast.NodeTransformer):
    def __init__(self, own_names: set[str], free_names: set[str]) -> None:
        self._own_names = own_names
        self._free_names = free_names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load) or not (node.id in self._own_names or node.id in self._free_names):
            return node
        return ast.copy_location(_call(FRAME, "read", node.id if node.id in self._own_names else "", node), node)

    def _visit_scope(self, node: ast.AST, names: Iterable[str]) -> ast.AST:
        inner = set(names)
        return _Expressions(self._own_names - inner, self._free_names | inner).generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return self._visit_scope(node, (parameter.arg for parameter in parameters_of(node.args)))

    def _visit_comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.AST:
        return self._visit_scope(node, _stored_names(generator.target for generator in node.generators))

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = _call(FRAME, "assign", node.target.id, self.visit(node.value))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        first, *others = map(self.visit, node.values)
        method = "both" if isinstance(node.op, ast.And) else "either"
        return ast.copy_location(_call(FRAME, method, first, *map(_lambda, others)), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self.visit(node.operand)
        return ast.copy_location(_call(FRAME, "negate", node.operand), node) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test, body, orelse = map(self.visit, (node.test, node.body, node.orelse))
        return ast.copy_location(_call(FRAME, "choose", test, _lambda(body), _lambda(orelse)), node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1:
            if isinstance(node.ops[0], ast.In | ast.NotIn):
                test = _call(FRAME, "contains", node.left, node.comparators[0])
                return ast.copy_location(
                    test if isinstance(node.ops[0], ast.In) else _call(FRAME, "negate", test), node
                )
            return node
        links: list[ast.expr] = [
            ast.Tuple([_lambda(ast.Compare(_name("a"), [op], [_name("b")]), "a", "b"), _lambda(operand)], ast.Load())
            for op, operand in zip(node.ops, node.comparators, strict=True)
        ]
        return ast.copy_location(_call(FRAME, "compare", node.left, *links), node)


_IN_PLACE = {
    ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv", ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod", ast.Pow: "ipow", ast.MatMult: "imatmul", ast.LShift: "ilshift", ast.RShift: "irshift",
    ast.BitAnd: "iand", ast.BitOr: "ior", ast.BitXor: "ixor",
}  # fmt: skip


class _Statements:
    def __init__(self, expressions: _Expressions) -> None:
        self.marks: list[Mark] = []
        self._visit = expressions.visit
        self._loops: list[str] = []
        self._count = 0

    def _temporary(self, stem: str) -> str:
        self._count += 1
        return f"__{stem}{self._count}"

    def mark(self, node: ast.expr | ast.stmt | ast.arg, targets: Iterable[ast.AST] = ()) -> ast.stmt:
        self.marks.append((text_range(node), _stored_names(targets)))
        return ast.Expr(_call(FRAME, "at", len(self.marks) - 1))

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result = []
        for statement in statements:
            rewrite = getattr(self, f"_rewrite_{type(statement).__name__}", self._rewrite_other)
            result += [
                new if hasattr(new, "lineno") else ast.copy_location(new, statement) for new in rewrite(statement)
            ]
        return result

    def _refuse(self, node: ast.stmt | ast.expr, message: str, hint: str) -> list[ast.stmt]:
        return [self.mark(node), ast.Expr(_call(FRAME, "refuse", message, hint))]

    def _rewrite_other(self, node: ast.stmt) -> list[ast.stmt]:
        """Plain Python. A function or class defined here stays so, unless it is itself a macro."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [node, ast.Expr(_call(FRAME, "forget", node.name))]
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if hasattr(part, field):
                    setattr(part, field, self.block(getattr(part, field)))
        return [node]

    def _rewrite_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        return [self.mark(node), ast.Expr(_call(FRAME, "evaluate", self._visit(node.value)))]

    def _store(self, target: ast.expr, value: ast.expr, method: str) -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [_assign(target.id, _call(FRAME, method, target.id, value))]
        if isinstance(target, ast.Subscript):
            return [ast.Assign([self._visit(target)], value)]
        if not isinstance(target, ast.Tuple | ast.List):
            return self._refuse(target, "a kernel cannot assign to an attribute", "assign to a name or an element")
        # Every right side is evaluated before the first store, so that a swap works.
        pairs: list[tuple[ast.expr, str]] = []

        def pattern(part: ast.expr) -> ast.expr:
            if isinstance(part, ast.Tuple | ast.List):
                return ast.Tuple([pattern(element) for element in part.elts], ast.Store())
            if isinstance(part, ast.Starred):
                return ast.Starred(pattern(part.value), ast.Store())
            pairs.append((part, self._temporary("part")))
            return ast.Name(pairs[-1][1], ast.Store())

        statements: list[ast.stmt] = [ast.Assign([pattern(target)], _call(FRAME, "unpack", value))]
        for part, held in pairs:
            statements.append(_assign(held, _call(FRAME, "snapshot", getattr(part, "id", "value"), _name(held))))
        return statements + [new for part, held in pairs for new in self._store(part, _name(held), method)]

    def _rewrite_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        statements, value = [self.mark(node, node.targets)], self._visit(node.value)
        if len(node.targets) > 1:
            held = self._temporary("value")
            statements.append(_assign(held, _call(FRAME, "snapshot", "value", value)))
            value = _name(held)
        return statements + [new for target in node.targets for new in self._store(target, value, "assign")]

    def _rewrite_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        mark = self.mark(node, [node.target])
        if node.value is not None:
            return [mark, *self._store(node.target, self._visit(node.value), "assign")]
        if not isinstance(node.target, ast.Name):
            return [mark]
        name = node.target.id
        declaration = _assign(name, _call(FRAME, "declare", name, _name(name), self._visit(node.annotation)))
        return [mark, ast.If(_call(FRAME, "is_pointer", name), [declaration], [])]

    def _rewrite_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        if not isinstance(node.target, ast.Name):
            return [self.mark(node), self._visit(node)]
        old = self._visit(ast.copy_location(_name(node.target.id), node))
        new = _call(FRAME, "update", _IN_PLACE[type(node.op)], old, self._visit(node.value))
        return [self.mark(node, [node.target]), *self._store(node.target, new, "assign")]

    def _rewrite_If(self, node: ast.If) -> list[ast.stmt]:
        branch = self._temporary("if")
        statements = [self.mark(node.test), _assign(branch, _call(FRAME, "branch", self._visit(node.test)))]
        statements.append(ast.If(ast.Attribute(_name(branch), "enters_first", ast.Load()), self.block(node.body), []))
        if node.orelse:
            statements.append(ast.If(_call(branch, "enters_second"), self.block(node.orelse), []))
        return [*statements, ast.Expr(_call(branch, "end"))]

    def _loop_body(self, loop: str, node: ast.For | ast.While) -> list[ast.stmt]:
        self._loops.append(loop)
        body = self.block(node.body)
        self._loops.pop()
        return self._refuse(node, "a loop in a kernel cannot have an `else`", "") + body if node.orelse else body

    def _rewrite_For(self, node: ast.For) -> list[ast.stmt]:
        loop, item = self._temporary("loop"), self._temporary("item")
        mark, values = self.mark(node.iter, [node.target]), self._visit(node.iter)
        if isinstance(values, ast.Call):
            values.func = _call(FRAME, "loop_function", values.func)
        body = self._store(node.target, _name(item), "define_index") + self._loop_body(loop, node)
        start = _assign(loop, _call(FRAME, "loop", values))
        return [mark, start, ast.For(ast.Name(item, ast.Store()), _name(loop), body, [])]

    def _rewrite_While(self, node: ast.While) -> list[ast.stmt]:
        loop = self._temporary("loop")
        statements = [self.mark(node.test), _assign(loop, _call(FRAME, "while_loop"))]
        trips = _call(loop, "trips", self._visit(node.test))
        return [
            *statements,
            ast.For(ast.Name(self._temporary("trip"), ast.Store()), trips, self._loop_body(loop, node), []),
        ]

    def _rewrite_Break(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        return [self.mark(node), ast.If(_call(self._loops[-1], "jump", isinstance(node, ast.Break)), [node], [])]

    _rewrite_Continue = _rewrite_Break

    def _rewrite_With(self, node: ast.With) -> list[ast.stmt]:
        item, *others = node.items
        targets = [item.optional_vars] if item.optional_vars else []
        mark, held = self.mark(item.context_expr, targets), self._temporary("entered")
        manager = ast.withitem(self._visit(item.context_expr), ast.Name(held, ast.Store()))
        body = [new for target in targets for new in self._store(target, _name(held), "define")]
        body += self.block([ast.copy_location(ast.With(others, node.body), node)] if others else node.body)
        return [mark, ast.With([manager], body)]

    def _rewrite_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        message = _lambda(self._visit(node.msg or ast.Constant(None)))
        return [self.mark(node), ast.Expr(_call(FRAME, "require", self._visit(node.test), message))]

    def _rewrite_Return(self, node: ast.Return) -> list[ast.stmt]:
        return [self.mark(node), ast.Return(_call(FRAME, "leave", self._visit(node.value or ast.Constant(None))))]

    def _rewrite_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        return [self._visit(node)]


def rewrite(function: ast.FunctionDef, path: str, free_names: Iterable[str]) -> tuple[CodeType, list[Mark]]:
    """The tree is used up."""
    parameters = parameters_of(function.args)
    own_names = {parameter.arg for parameter in parameters} | set(_stored_names(function.body))
    free_names = sorted(set(free_names) - {FRAME})
    statements = _Statements(_Expressions(own_names, set(free_names)))
    entry = [_assign(each.arg, _call(FRAME, "receive", each.arg, _name(each.arg))) for each in parameters]
    name, function.name = function.name, "__staged"
    function.body = entry + statements.block(function.body)
    function.decorator_list = []

    # The outer function never runs. It only makes the free names free.
    module = ast.parse(f"def __outer({', '.join([FRAME, *free_names])}): pass")
    assert isinstance(module.body[0], ast.FunctionDef)
    module.body[0].body = [function]
    code = compile(ast.fix_missing_locations(module), path, "exec", dont_inherit=True)
    for wanted in ("__outer", "__staged"):
        code = next(part for part in code.co_consts if isinstance(part, CodeType) and part.co_name == wanted)
    return code.replace(co_name=name), statements.marks
