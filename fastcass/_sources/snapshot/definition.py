"""Parses the `schema.cql` of a snapshot or of a backup."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fastcass._cql.statements import TableName, quote, unquote
from fastcass._cql.types import MAX_NESTING, SCALARS, CqlType, parse_class
from fastcass._spec.schema import Schema
from fastcass.errors import SchemaError

_COMMENT = r"/\*.*?\*/|(?://|--)[^\n]*|\$\$.*?\$\$"  # The last is the body of a function.
_TOKEN = re.compile(rf"""{_COMMENT}|('(?:[^']|'')*'|"(?:[^"]|"")*"|-?\w[\w-]*|\S)""", re.DOTALL)
_ARITIES = {"list": 1, "set": 1, "map": 2, "frozen": 1}


class Definition(NamedTuple):
    name: TableName
    schema: Schema
    types: Mapping[str, CqlType]
    dropped_at: Mapping[str, int]  # When each dropped column was, also if it has been added again.


class _Column(NamedTuple):
    type: CqlType
    declared: str
    is_static: bool = False


class _Tokens:
    """Raises `LookupError` or `ValueError` where the text is not as Cassandra writes it."""

    def __init__(self, text: str) -> None:
        self._left = [token for token in _TOKEN.findall(text) if token][::-1]

    def __bool__(self) -> bool:
        return bool(self._left)

    def take(self) -> str:
        return str(self._left.pop())

    def name(self) -> str:
        return unquote(self.take())

    def accept(self, words: str) -> bool:
        """Step over these words, if they come next."""
        wanted = words.split()
        if [token.lower() for token in self._left[: -len(wanted) - 1 : -1]] != wanted:
            return False
        del self._left[-len(wanted) :]
        return True

    def expect(self, words: str) -> None:
        if not self.accept(words):
            raise ValueError(words)

    def qualified_name(self) -> TableName:
        self.accept("if not exists")
        keyspace = self.name()
        self.expect(".")
        return TableName(keyspace, self.name())

    def names(self) -> list[str]:
        """Take names between commas, and the bracket after them."""
        found = [self.name()]
        while self.accept(","):
            found.append(self.name())
        self.expect(")")
        return found

    def skip_to(self, *ends: str) -> None:
        """Stop before one of `ends`, outside any brackets."""
        depth = 0
        while depth or self._left[-1].lower() not in ends:
            depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(self.take(), 0)


def parse_definition(text: str, file: str, wanted: TableName | None = None) -> Definition:
    """With `wanted`, the text may define other tables too."""
    parser = _Parser(_Tokens(text), file, wanted)
    parser.read_statements()
    if parser.name is None or not parser.partition_key:
        raise SchemaError(
            f"{file} does not define {wanted or 'a table'}. If that is a materialized view, or has "
            "COMPACT STORAGE, read it from the server. Otherwise the file may be cut short."
        )
    return parser.definition(parser.name)


class _Parser:
    def __init__(self, tokens: _Tokens, file: str, wanted: TableName | None) -> None:
        self.name: TableName | None = None
        self.partition_key: list[str] = []
        self._tokens, self._file, self._wanted = tokens, file, wanted
        self._clustering_key: list[str] = []
        self._user_types: dict[str, CqlType] = {}
        self._columns: dict[str, _Column] = {}
        self._dropped_at: dict[str, int] = {}
        self._descending: list[str] = []
        self._id = self._comment = ""

    def read_statements(self) -> None:
        tokens = self._tokens
        while tokens:
            if tokens.accept("create type"):
                self._read_user_type()
            elif tokens.accept("create table"):
                self._read_table()
            elif tokens.accept("alter table"):
                self._read_change()
            tokens.skip_to(";")
            tokens.take()

    def definition(self, name: TableName) -> Definition:
        key = (*self.partition_key, *self._clustering_key)
        others = sorted(self._columns.keys() - set(key))
        schema = Schema(
            partition_key=tuple(self.partition_key),
            clustering_key=tuple(self._clustering_key),
            static_columns=tuple(each for each in others if self._columns[each].is_static),
            regular_columns=tuple(each for each in others if not self._columns[each].is_static),
            types={each: self._columns[each].declared for each in (*key, *others)},
            id=self._id,
            comment=self._comment,
            descending=tuple(self._descending),
        )
        types = {each: column.type for each, column in self._columns.items()}
        return Definition(name, schema, types, self._dropped_at)

    def _read_user_type(self) -> None:
        tokens, fields = self._tokens, dict[str, CqlType]()
        keyspace, name = tokens.qualified_name()
        if self._wanted and keyspace != self._wanted.keyspace:
            return
        tokens.expect("(")
        while not tokens.accept(")"):
            field = tokens.name()
            fields[field] = self._read_type().type
            tokens.accept(",")
        members, names = tuple(fields.values()), tuple(fields)
        self._user_types[name] = CqlType("udt", members, 0, name, keyspace, names)

    def _read_table(self) -> None:
        tokens = self._tokens
        if (table := tokens.qualified_name()) != (self._wanted or table):
            return
        self.name = table
        tokens.expect("(")
        while not tokens.accept(")"):
            if tokens.accept("primary key ("):
                self.partition_key = tokens.names() if tokens.accept("(") else [tokens.name()]
                self._clustering_key = tokens.names() if tokens.accept(",") else []
                if not self._clustering_key:
                    tokens.expect(")")
            else:
                name = self._read_column()
                tokens.skip_to(",", ")", "primary")  # A mask does not apply to files.
                if tokens.accept("primary key"):
                    self.partition_key = [name]
            tokens.accept(",")
        while tokens.accept("with") or tokens.accept("and"):
            self._read_option()
            tokens.skip_to("and", ";")

    def _read_option(self) -> None:
        tokens = self._tokens
        if tokens.accept("id ="):
            self._id = tokens.take()
        elif tokens.accept("comment ="):
            self._comment = tokens.take()[1:-1].replace("''", "'")
        elif tokens.accept("compact storage"):
            self.name = None
        elif tokens.accept("clustering order by ("):
            while not tokens.accept(")"):
                name = tokens.name()
                self._descending += [name] if tokens.take().lower() == "desc" else []
                tokens.accept(",")

    def _read_change(self) -> None:
        tokens = self._tokens
        tokens.qualified_name()
        if tokens.accept("add"):
            self._read_column()
            return
        tokens.expect("drop")
        del self._columns[name := tokens.name()]
        tokens.expect("using timestamp")
        self._dropped_at[name] = int(tokens.take())

    def _read_column(self) -> str:
        name = self._tokens.name()
        column = self._read_type()
        self._columns[name] = column._replace(is_static=self._tokens.accept("static"))
        return name

    def _read_type(self, depth: int = 0) -> _Column:
        tokens, word = self._tokens, self._tokens.take()
        if word.startswith("'"):
            return _Column(parse_class(word[1:-1]), word)
        kind = "text" if word.lower() == "varchar" else word.lower()
        if kind in SCALARS:
            return _Column(CqlType(kind), kind)
        if not tokens.accept("<"):
            return self._user_type(tokens.take() if tokens.accept(".") else word)
        if depth > 2 * MAX_NESTING:
            raise ValueError("nested too deep")
        members, dimension = [self._read_type(depth + 1)], 0
        while tokens.accept(","):
            if kind == "vector":
                dimension = int(tokens.take())
            else:
                members.append(self._read_type(depth + 1))
        tokens.expect(">")
        if kind not in ("tuple", "vector") and len(members) != _ARITIES[kind]:
            raise ValueError(kind)
        inner = [*(each.declared for each in members), *([str(dimension)] if dimension else [])]
        own = CqlType(kind, tuple(each.type for each in members), dimension)
        return _Column(members[0].type if kind == "frozen" else own, f"{kind}<{', '.join(inner)}>")

    def _user_type(self, word: str) -> _Column:
        if (name := unquote(word)) not in self._user_types:
            raise SchemaError(
                f"{self._file} has the unknown type {word}. Read this table from the server."
            )
        return _Column(self._user_types[name], name if name == word else quote(name))
