"""The algorithm language: types, expressions, `Func`s, maths and reductions."""
