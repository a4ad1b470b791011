"""examples/fine_tune.py, on a tiny model in a local folder."""

import re

import pytest
from harness import Activity
from transformers import AutoModelForCausalLM, ByT5Tokenizer, GPT2Config, GPT2LMHeadModel

from examples.fine_tune import main, read_text

TEXT = "Strike the flint, café style.\nThe tinder glows.\n"


@pytest.fixture
def model(tmp_path):
    config = GPT2Config(vocab_size=384, n_positions=16, n_embd=32, n_layer=1, n_head=2)
    GPT2LMHeadModel(config).save_pretrained(tmp_path / "model")
    ByT5Tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_the_loss_falls_and_the_model_is_saved(model, tmp_path, capsys):
    (tmp_path / "text").write_text(TEXT * 4, encoding="utf-8")
    activity, tuned = Activity(), tmp_path / "tuned"
    settings = ["--steps=40", "--length=16", "--batch=8", "--rate=0.01"]
    main([str(tmp_path / "text"), f"--model={model}", f"--output={tuned}", *settings])
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 40
    assert losses[-1] < losses[0] / 2
    assert activity.native_calls >= 3 * 40
    assert not activity.fallbacks
    before, after = (AutoModelForCausalLM.from_pretrained(folder) for folder in (model, tuned))
    assert not before.lm_head.weight.equal(after.lm_head.weight)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_as_editors_save_it(tmp_path, encoding, line_end):
    (tmp_path / "text").write_text(TEXT, encoding=encoding, newline=line_end)
    assert read_text(tmp_path / "text", "utf-8") == TEXT


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_without_a_mark_must_be_named(tmp_path, encoding):
    (tmp_path / "text").write_text(TEXT, encoding=encoding)
    with pytest.raises(SystemExit, match="--encoding"):
        read_text(tmp_path / "text", "utf-8")
    assert read_text(tmp_path / "text", encoding) == TEXT


@pytest.mark.parametrize(
    ("text", "length", "message"),
    [(None, 8, "cannot read"), ("", 8, "too few"), (TEXT, 17, "at most 16 tokens")],
)
def test_input_that_will_not_do(model, tmp_path, text, length, message):
    if text is not None:
        (tmp_path / "text").write_text(text, encoding="utf-8")
    with pytest.raises(SystemExit, match=message):
        main([str(tmp_path / "text"), f"--model={model}", f"--length={length}"])
