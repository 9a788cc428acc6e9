import pytest

from textmill.pipelines.commands.predict import file_inputs
from textmill.runtime.errors import UserError

TEXT = {"text": None}


@pytest.fixture
def inputs(tmp_path):
    def read(files, task="classify", overrides=(), trained=TEXT):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        source = tmp_path / next(iter(files)) if len(files) == 1 else tmp_path
        with file_inputs(str(source), task, overrides, trained) as found:
            (block,) = found.spool.blocks(100)
        return {name: block.cells[column].to_pylist() for name, column in found.columns.items()}

    return read


@pytest.mark.parametrize(
    ("task", "files"),
    [
        ("classify", {"a.txt": "__label__x go on, then\n__label__y stop it, now\n"}),
        ("classify", {"a.csv": "id;body\r\n1;go on, then\r\n2;stop it, now\r\n".encode("utf-16")}),
        ("intent-slot", {"a.tsv": "go\t0:2:verb\tgo on, then\nstop\t\tstop it, now\n"}),
        ("intent-slot", {"a.tsv": "id\ttext\tsent\n1\tgo on, then\tMonday\n2\tstop it, now\tFriday\n"}),
        ("intent-slot", {"a.tsv": "1\tgo on, then\t2024-01-01\n2\tstop it, now\t2024-01-02\n"}),
        ("intent-slot", {"seq.in": "go on, then\nstop it, now\n"}),
        ("classify", {"a.csv": 'text,_,Text\n"go on, then",a b,c d\n"stop it, now",e f,g h\n'}),
        ("intent-slot", {"seq.in": "go on, then\nstop it, now\n", "seq.out": "O O O\nO O O\n", "label": "a\nb\n"}),
        ("seq2seq", {"a.src": "go on, then\nstop it, now\n"}),
        ("seq2seq", {"a.src": "go on, then\nstop it, now\n", "a.ref0": "Go on, then.\nStop it, now.\n"}),
        ("seq2seq", {"a.csv": 'text2,target\n"go on, then",Go on then.\n"stop it, now",Stop it now.\n'}),
        ("masked-lm", {"a.txt": "go on, then\nstop it, now\n"}),
        ("causal-lm", {"a.txt": "go on, then\n\nstop it, now\n"}),
    ],
)
def test_each_task_finds_the_texts_in_its_own_formats(inputs, task, files):
    assert inputs(files, task) == {"text": ["go on, then", "stop it, now"]}


def test_the_columns_of_training_are_taken_unless_others_are_named(inputs):
    files = {"a.csv": "text,Premise,hypothesis\nt u,p q,h i\n"}
    trained = {"text": "premise", "text_pair": "hypothesis"}
    assert inputs(files, trained=trained) == {"text": ["p q"], "text_pair": ["h i"]}
    assert inputs(files, overrides=["data.text_pair=0"], trained=trained) == {"text": ["p q"], "text_pair": ["t u"]}
    assert inputs(files, trained={"text": "1"}) == {"text": ["t u"]}


def test_the_readers_overrides_apply_and_others_are_refused(inputs, capsys):
    files = {"a.csv": "text\nkoń\n".encode("cp1250")}
    assert inputs(files, overrides=["data.encoding=cp1250"]) == {"text": ["koń"]}
    assert not capsys.readouterr().err
    inputs(files)
    assert "warning: a.csv is not UTF-8" in capsys.readouterr().err
    with pytest.raises(UserError, match="Leave out 'train'"):
        inputs(files, overrides=["train.epochs=1"])


def test_no_other_column_silently_stands_in_for_the_texts(inputs, capsys):
    assert inputs({"a.csv": "body,customer\n,Ann Lee\n,Bob Ray\n"}) == {"text": [None, None]}
    with pytest.raises(UserError, match="looks like the text"):
        inputs({"a.csv": "id\nT-1\nT-2\n"})
    assert inputs({"a.csv": "id,customer\n1,Ann Lee\n2,Bob Ray\n"}) == {"text": ["Ann Lee", "Bob Ray"]}
    assert "taken from the column 'customer'" in capsys.readouterr().err
