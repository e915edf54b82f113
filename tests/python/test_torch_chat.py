"""examples/chat.py, with the toy Llama that gives digits backwards and a tokeniser for it."""

import io
import runpy
import shutil
from pathlib import Path

import pytest

tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
EXAMPLES = Path(__file__).parents[2] / "examples"


def test_each_line_gets_its_answer(device, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(EXAMPLES / "reverser", tmp_path / "model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate("0123456789=.")}, "."))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{{ messages[-1].content }} ="
    tokeniser = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=".", chat_template=template)
    tokeniser.save_pretrained(folder)
    monkeypatch.setenv("SHAPECUT_SPECIALISE", "0")
    monkeypatch.setattr("sys.argv", ["chat.py", str(folder), "--device", device])
    monkeypatch.setattr("sys.stdin", io.StringIO("3 1 4 1 5 9\n\n3 1 4 0 0 7\n"))
    runpy.run_path(str(EXAMPLES / "chat.py"), run_name="__main__")
    assert capsys.readouterr().out == "9 5 1 4 1 3\n7 0 0 4 1 3\n"
