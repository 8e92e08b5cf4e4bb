from edgefed.experiments.trials import file_hashes
from edgefed_common.data import DataOptions
from edgefed_common.settings import Settings


def test_max_rows_hides_no_change_to_the_test_file(tmp_path):
    path, hashes = tmp_path / "test.csv", set()
    for first in (1.5, 9.5):
        path.write_text(f"size,label\n{first},a\n2.5,b\n0.5,a\n3.5,b\n")
        found = file_hashes(Settings(test_data=str(path)), DataOptions(max_rows=2))
        hashes.add(found["test_data"])
    assert len(hashes) == 2
