from venire.sources import Unreadable, read_records


def test_a_bad_line_costs_only_itself(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text(
        '{"id": 1, "prompt": "q", "response": "a"}\n{"id": \n'
        '{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "b"}]}\n'
    )
    one, bad, chat = read_records([path])
    assert (one.id, one.prompt, one.response) == ("1", "q", "a")
    assert isinstance(bad, Unreadable) and bad.place == f"{path}:2"
    assert (chat.prompt, chat.response) == ("q", "b")
