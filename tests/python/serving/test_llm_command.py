import io
import json
import os
import pty
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from serving.tiny import chat_prompt, eager_text, said

from firesteel.llm._command import main

COMMAND = Path(sys.executable).parent / "firesteel-llm"


@pytest.fixture
def chat(folder, monkeypatch, capsys):
    def run(typed, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        main(["chat", str(folder), "--threads", "1", "--max-new-tokens", "6", *map(str, flags)])
        return capsys.readouterr()

    return run


def reply_to(messages):
    return eager_text(chat_prompt(messages), 6)


def test_chat_remembers_until_it_is_cleared(chat):
    system = [{"role": "system", "content": "s"}]
    first = reply_to([*system, *said("a")])
    second = reply_to([*system, *said("a"), {"role": "assistant", "content": first}, *said("火")])
    shown = chat("\ufeffa\r\n\r\n火\r\n/clear\r\na\r\n/exit\r\nb", "--system", "s")
    assert shown.out == f"{first}\n{second}\n{first}\n"


def test_chat_forgets_the_oldest_turns_when_the_context_is_full(chat):
    shown = chat("a\nb\n", "--context-length", 32)
    assert shown.out == f"{reply_to(said('a'))}\n{reply_to(said('b'))}\n"
    assert "oldest turns are forgotten" in shown.err


def test_at_a_terminal_a_reply_cannot_send_it_commands(folder, engine):
    def reply(seed):
        return engine.chat(said("a"), max_new_tokens=200, temperature=100, seed=seed)

    seed = next(seed for seed in range(100) if "\x1b" in reply(seed))
    ours, theirs = pty.openpty()
    command = [COMMAND, "chat", folder, "--threads", "1", "--max-new-tokens", "200"]
    command += ["--temperature", "100", "--seed", str(seed)]
    ends = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"TERM": "dumb"}, **ends) as process:
        os.write(ours, b"a\n/exit\n")
        assert process.wait() == 0
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "".join(filter(str.isalnum, reply(seed))) in "".join(filter(str.isalnum, shown))
    assert not re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", shown)


def test_bench_prints_its_figures(folder, capsys):
    sizes = ["--prompt-tokens", "8", "--new-tokens", "4", "--streams", "2", "--rounds", "1"]
    main(["bench", str(folder), "--threads", "1", "--json", *sizes])
    assert json.loads(capsys.readouterr().out)["prefill_tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["serve", "absent", "--host", "0.0.0.0"], "needs an API key"),
        (["serve", "absent", "--host", "::"], "needs an API key"),
        (["serve", "absent", "--api-key", ""], "API key .* is empty"),
        (["serve", "absent", "--allow-origin", "*"], "needs an API key"),
        (["serve", "absent", "--allow-origin", "localhost:3000"], "such as http://localhost"),
        (["serve", "absent", "--port", "0"], "absent"),
        (["chat", "absent"], "absent"),
    ],
)
def test_a_bad_start_is_explained(monkeypatch, words, complaint):
    monkeypatch.delenv("FIRESTEEL_API_KEY", raising=False)
    with pytest.raises(SystemExit, match=complaint):
        main(words)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        with pytest.raises(SystemExit, match=f"in use.*{port}"):
            main(["serve", "absent", "--port", port])


WITHOUT_EXTRAS = """
import sys
absent = "jinja2 prometheus_client starlette tokenizers torch transformers uvicorn"
sys.modules |= dict.fromkeys(absent.split())
import firesteel
from firesteel.llm._command import main

folder = sys.argv[1]
print(len(firesteel.llm.Engine(folder).generate([1], max_new_tokens=3, ignore_eos=True)))
for words in ["chat"], ["serve", "--port", "0"], ["export", "-o", "unwritten"]:
    try:
        main([*words, folder])
    except SystemExit as exit:
        print(exit)
"""


def test_tokens_need_no_extra_and_the_rest_says_what_to_install(folder):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, folder]
    result = subprocess.run(command, input="a\n", stdout=subprocess.PIPE, text=True, check=True)
    count, *advice = result.stdout.splitlines()
    assert count == "3"
    extras = [line.partition("Run: pip install ")[2] for line in advice]
    assert extras == ["'firesteel[llm]'", "'firesteel[llm]'", "'firesteel[llm-export]'"]
