"""TensorFlow's private names are all in one file, and this version has them."""

import importlib.util
import re
from pathlib import Path

from tf_flowops._native import tf_internals

SOURCE = Path(tf_internals.__file__)


def test_no_other_file_names_one():
    private = re.compile(r"tensorflow\.(python|core|compiler)\b|__internal__|_ZN\d")
    naming = [path for path in SOURCE.parents[1].rglob("*.py") if private.search(path.read_text())]
    assert naming == [SOURCE]


def test_this_tensorflow_has_them_all():
    names = re.findall(r'_find\("([^"]+)"\)', SOURCE.read_text())
    assert names and tf_internals._barrier and all(map(tf_internals._find, names))
    assert tf_internals.calls_by_name and all(map(tf_internals._symbol, tf_internals._SYMBOLS))


def test_a_tensorflow_without_them_raises_nothing(monkeypatch):
    spec = importlib.util.spec_from_file_location("bare", SOURCE)
    bare = importlib.util.module_from_spec(spec)
    monkeypatch.setattr("pkgutil.resolve_name", lambda name: getattr(None, name))
    spec.loader.exec_module(bare)
    monkeypatch.setattr(bare, "_SYMBOLS", dict.fromkeys(bare._SYMBOLS, "no_such_symbol"))
    bare.reread_xla_flags()
    bare.reread_cache_flags()
    bare.round_up_trace_number(7)
    started = []
    with bare.separate_traces(), bare.eager_mode():
        bare.when_devices_open(lambda: started.append(True))
    assert started and not bare.calls_by_name
