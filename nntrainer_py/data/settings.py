"""The keys of the [train_set], [valid_set] and [test_set] sections."""

from nntrainer_py.config.keys import (
    BOOLEAN,
    COUNT,
    PATH,
    TEXT,
    Configurable,
    Key,
    choice,
    list_of,
    lookup_type,
)
from nntrainer_py.config.spec import Section

DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


class DataSettings(Configurable):
    """Where a set's samples are, and how to read them where the files leave that open."""

    path = Key(PATH, "The data file; or several, with commas between them: the inputs, then the labels.")
    labels = Key(PATH, "The labels' file, or one file for each label, if `path` has only inputs.", None)
    format = Key(choice("raw", "npy", "npz", "idx", "csv"), "Overrides the format that is detected.", None)
    has_labels = Key(BOOLEAN, "Raw files: whether labels follow the inputs, where they are optional.", None)
    arrays = Key(list_of(TEXT), "`.npz`: the names of the arrays to read; inputs, then labels.", None)
    header = Key(BOOLEAN, "CSV: whether a row of column names comes first. Detected by default.", None)
    delimiter = Key(choice(*DELIMITERS), "CSV: what separates the cells. Detected by default.", None)
    decimal = Key(choice("point", "comma"), "CSV: the decimal mark. Detected by default.", None)
    label_column = Key(
        list_of(TEXT),
        "CSV: the labels' columns, by name or by number (1 is the first, -1 the last). By default the column "
        "named `label`, `class` or `target`, or else the last ones.",
        None,
    )
    ignore_columns = Key(list_of(TEXT), "CSV: columns to leave out, by name or by number.", None)
    buffer_size = Key(COUNT, "Accepted for nntrainer's sake; batches are read when they are needed.", "1")

    def __init__(self, section: Section) -> None:
        lookup_type(section, {"file": None}, "data", default="file")
        super().__init__(section)
