import numpy as np
import pytest

from gaitsdk.embedding_files.columns import read_columns
from gaitsdk.embedding_files.tables import read_table
from gaitsdk.errors import EmbeddingFileError

VALUES = [[0.5, -1.25, 2.0], [0.001, 3.5, -4.0]]


def write_table(tmp_path, text):
    (path := tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "identity,e0,e1,e2\nAda L,0.5,-1.25,2\nbob,1e-3,3.5,-4\n",
        "\ufeffName;E1;E2;E3\r\nAda L;0,5;-1,25;2\r\n;;;\r\nbob;0,001;3,5;\u22124\r\n",
        'Door camera, May 2024\n\nid\tlabel\tx\ty\tz\n1\t"Ada L"\t0.5\t-1.25\t2\n2\tbob\t0.001\t3.5\t-4\n',
        "Export,,,\ndim_2,dim_0,dim_1,person\n2,0.5,-1.25,Ada L\n-4,0.001,3.5,bob\n",
        ",0,1,2,identity\n0,0.5,-1.25,2,Ada L\n1,0.001,3.5,-4,bob\n",
        "Ada L, 0.5, -1.25, 2,\nbob, 0.001, 3.5, -4,\n",
        '"0,5","-1,25",2,Ada L\n"0,001","3,5",-4,bob',
    ],
)
def test_read_table_accepts_spreadsheet_variants(tmp_path, text):
    table = read_table(write_table(tmp_path, text))
    assert np.array_equal(table.embeddings, np.float32(VALUES))
    assert table.columns["identity"] == ["Ada L", "bob"]


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"delimiter": ",", "header": "e0,e1,e2"}])
def test_read_table_accepts_savetxt_output(tmp_path, options):
    np.savetxt(tmp_path / "table.csv", VALUES, **options)
    table = read_table(tmp_path / "table.csv")
    assert (np.array_equal(table.embeddings, np.float32(VALUES)), table.columns) == (True, {})


def test_label_columns_are_excluded_from_the_embedding(tmp_path):
    text = "identity,camera 2,frame,time,recording,e0,e1\n"
    text += "007,north,12,1970-01-02T00:00:00Z,r,1,2\n,,13,1700000000.5,,3,4\n"
    columns = read_columns(write_table(tmp_path, text))
    assert (columns.embeddings.tolist(), columns.identities) == ([[1, 2], [3, 4]], ["007", None])
    assert (columns.times, columns.recordings) == ([86_400, 1_700_000_000.5], ["r", None])
    assert columns.metadata[0] == {"camera 2": "north", "frame": "12"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("identity,e0,e1\n", "no rows"),
        ("identity,e0,e1\nada,1,2\nbob,1\n", "line 3 has 2 fields"),
        ("identity,e0,e1\nada,1,2\nbob,1,2,3\n", "line 3 has 4 fields"),
        ("identity,e0,e1\nada,1,2\nbob,,2\n", "line 3 has '' in a numeric column"),
        ("identity,e0,e0\nada,1,2\n", "two columns"),
        ("7,0.5,1.5\n8,0.25,2.5\n", "may be labels or values"),
        ("identity,time,e0,e1\nada,01/02/2024,1,2\n", "'01/02/2024' is not a time"),
        ("identity,time,e0,e1\nada,45422.58,1,2\n", "'45422.58' is not a time"),
        ("n/a,0.5,1.5\n0.75,0.25,2.5\n", "line 1 has 'n/a'"),
        ("Zoë,1.5,2.5".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_table_is_rejected_with_the_cause(tmp_path, text, message):
    with pytest.raises(EmbeddingFileError, match=message):
        read_columns(write_table(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        'id,name,embedding\n1,Ada L,"[0.5,-1.25,2]"\n2,bob,"[0.001,3.5,-4]"\n',
        "name\tembedding\nAda L\t[0.5,-1.25,2]\nbob\t{0.001,3.5,-4}\n",
        '1,Ada L,"[0.5,-1.25,2]"\n2,bob,"[0.001,3.5,-4]"\n',
        ',embedding\nAda L,"[ 0.5 -1.25\n  2.  ]"\nbob,"[ 1.0e-03  3.5e+00\n -4.0e+00]"\n',
        "name,vector\nAda L,\"tensor([[0.5, -1.25, 2.]], device='cuda:0')\"\n"
        'bob,"array([1e-3, 3.5, -4], dtype=float32)"\n',
        'name,vector\nAda L,"[np.float32(0.5), np.float32(-1.25), np.float32(2.0)]"\n'
        'bob,"(0.001, 3.5, -4)"\n',
        'name,note,v\nAda L,a;b,"[0.5,-1.25,2]"\nbob,,"[0.001,3.5,-4]"\n',
        ",0,1,2\nAda L,0.5,-1.25,2\nbob,0.001,3.5,-4\n",
        "Unnamed: 0,subject,cadence,peak1,peak2\n0,Ada L,0.5,-1.25,2\n1,bob,0.001,3.5,-4\n",
        "subject,speed,swing,stance,shoes\nAda L,0.5,-1.25,2,boots\nbob,0.001,3.5,-4,none\n",
        "name,quality,e0,e1,e2\nAda L,0.9,0.5,-1.25,2\nbob,0.8,0.001,3.5,-4\n",
    ],
)
def test_read_table_accepts_vector_fields_indexes_and_named_features(tmp_path, text):
    table = read_table(write_table(tmp_path, text))
    assert np.array_equal(table.embeddings, np.float32(VALUES))
    assert table.columns["identity"] == ["Ada L", "bob"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,e0,e1\nada,1,2\nbob,3,4\nTotal,4,6\n", "line 4 is a summary"),
        ("name,v\nada,[0.1 0.2 0.3 ... 0.8 0.9]\n", "abbreviated"),
        ('name,v\nada,"[1,2,3]"\nbob,"[1,2]"\n', "line 3 has 2 values, not 3"),
        ('name,face,gait\nada,"[1,2,3]","[4,5,6]"\n', "'face' and 'gait' both hold vectors"),
    ],
)
def test_read_table_rejects_unusable_vector_fields(tmp_path, text, message):
    with pytest.raises(EmbeddingFileError, match=message):
        read_table(write_table(tmp_path, text))
